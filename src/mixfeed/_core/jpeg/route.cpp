#include "route.hpp"

#include <memory>

#include "marks.hpp"
#include "survey.hpp"

namespace mixfeed::jpeg {
namespace {

// Where more than this share of each row is wanted, decoding the rest costs less than surveying the whole.
constexpr double wide_share = 0.65;

class Route {
 public:
  Route(const Layout& layout, Region mcus) : across_(layout.mcus_across), mcus_(mcus) { legs.reserve(mcus.height()); }

  int first_of(int row) const { return row * across_ + mcus_.left; }

  // Covers the rows down to this one, by a new leg from `start` if that gains anything.
  void reach(int row, Cursor start = {}) {
    if (legs.empty() || start.mcu >= legs.back().end) legs.push_back({start, 0});
    legs.back().end = row * across_ + mcus_.right;
  }

  std::vector<Leg> legs;

 private:
  int across_;
  Region mcus_;
};

// The nearest restart or mark at or before this MCU.
Cursor landmark_before(int mcu, const Scan& scan, Marks marks) {
  Cursor restart = scan.restart_before(mcu);
  size_t passed = marks.spacing > 0 ? std::min<size_t>(mcu / marks.spacing, marks.cursors.size()) : 0;
  if (passed == 0) return restart;
  Cursor mark = cursor_of(marks.cursors[passed - 1], passed * marks.spacing);
  return mark.mcu > restart.mcu && mark.position < scan.end() ? mark : restart;
}

void survey_rows(Route& route, const Layout& layout, const Codes& codes, const Scan& scan, Region mcus) {
  std::unique_ptr<Survey> survey(new Survey(layout, codes, scan));
  // In a wide region, one stream takes the lower half as a single leg, while the other takes the upper rows.
  bool is_wide = mcus.width() > wide_share * layout.mcus_across;
  int horizon = route.first_of(is_wide ? mcus.top + mcus.height() / 2 : mcus.bottom - 1);
  for (int row = mcus.top; row < mcus.bottom; row++) {
    Cursor start = survey->advance_to(route.first_of(row), horizon);
    route.reach(row, start);
    uint64_t bits_above = start.position - route.legs[0].start.position;
    uint64_t bits_below = uint64_t{scan.end() - start.position} * (mcus.bottom - row) / (layout.mcus_down - row);
    if (is_wide && bits_above * mcus.width() >= bits_below * layout.mcus_across) break;
  }
  route.reach(mcus.bottom - 1);
}

}  // namespace

std::vector<Leg> plan_route(const Layout& layout, const Codes& codes, const Scan& scan, Region mcus, Marks marks) {
  Route route(layout, mcus);
  if (marks.cursors.empty() && layout.restart_interval >= layout.mcus()) {
    survey_rows(route, layout, codes, scan, mcus);
  } else {
    for (int row = mcus.top; row < mcus.bottom; row++)
      route.reach(row, landmark_before(route.first_of(row), scan, marks));
  }
  return std::move(route.legs);
}

}  // namespace mixfeed::jpeg
