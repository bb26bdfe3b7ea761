// Taking streams along a route, a few MCUs at a time, so that coefficients are still in the cache when they are used.
#include <memory>

#include "entropy.hpp"
#include "marks.hpp"
#include "planes.hpp"
#include "route.hpp"

namespace mixfeed::jpeg {
namespace {

constexpr int blocks_at_once = 120;
constexpr int least_spacing = 4;  // closer marks save no time that can be measured

// A file that is ready to be decoded.
struct Source {
  Layout layout;
  Scan scan;
  Codes codes;

  static std::unique_ptr<Source> open(Bytes file) {
    auto layout = read_layout(file);
    auto scan = layout ? Scan::unstuff(*layout) : std::nullopt;
    if (!scan) return nullptr;
    std::unique_ptr<Source> source(new Source{*layout, std::move(*scan), {}});
    return source->codes.read(*layout) ? std::move(source) : nullptr;
  }
};

// The next few MCUs from a cursor.
class Batch {
 public:
  Cursor cursor;

  // As many of the MCUs before `end` as fit, and lie in one restart interval.
  Stream begin(const Source& source, int end, bool is_wanted) {
    const Layout& layout = source.layout;
    int to_restart = layout.restart_interval - cursor.mcu % layout.restart_interval;
    if (to_restart == layout.restart_interval) cursor = source.scan.restart_before(cursor.mcu);
    count_ = std::min({end - cursor.mcu, to_restart, blocks_at_once / layout.blocks_in_mcu});
    is_wanted_ = is_wanted;
    return {cursor.position, 0, blocks(), blocks() + count_ * layout.blocks_in_mcu * block_size};
  }

  // Moves the cursor past the batch, and turns DC differences into coefficients. Returns false if the data ran out.
  bool finish(const Source& source, const Stream& stream) {
    if (stream.position > source.scan.end_of_interval(cursor.mcu)) return false;
    Coefficient* first = blocks();
    for (int index = 0; index < source.layout.component_count; index++) {
      int own = source.layout.components[index].blocks();
      Coefficient dc = cursor.dc[index];
      for (int mcu = 0; mcu < count_; mcu++) {
        Coefficient* block = first + mcu * source.layout.blocks_in_mcu * block_size;
        for (int left = own; left > 0; left--, block += block_size) *block = dc += *block;
      }
      cursor.dc[index] = dc;
      first += own * block_size;
    }
    cursor.mcu += count_;
    cursor.position = stream.position;
    return true;
  }

  bool deliver(Planes& planes) { return !is_wanted_ || planes.add(wanted_.data(), cursor.mcu - count_, count_); }

 private:
  Coefficient* blocks() { return is_wanted_ ? wanted_.data() : unwanted_.data(); }

  alignas(64) std::array<Coefficient, blocks_at_once * block_size> wanted_{};  // zeros, between batches
  std::array<Coefficient, blocks_at_once * block_size> unwanted_;
  int count_ = 0;
  bool is_wanted_ = false;
};

// The streams that share a route. Each takes another leg when it has finished one.
class Relay {
 public:
  Relay(const Source& source, Planes& planes, std::vector<Leg> legs)
      : source_(source), planes_(planes), decoder_(source.layout, source.codes, source.scan), legs_(std::move(legs)) {}

  bool run() {
    std::array<Stream, EntropyDecoder::most_streams> streams;
    std::array<Runner*, EntropyDecoder::most_streams> runners;
    size_t count = 0;
    for (Runner& runner : runners_) {
      runners[count] = &runner;
      count += begin_batch(runner, streams[count]);
    }
    while (count > 0) {
      if (!decoder_.decode({streams.data(), count})) return false;
      size_t done = 0;
      while (!streams[done].is_done()) done++;
      Runner& runner = *runners[done];
      if (!runner.batch.finish(source_, streams[done]) || !runner.batch.deliver(planes_)) return false;
      if (begin_batch(runner, streams[done])) continue;
      count--;
      streams[done] = streams[count];
      runners[done] = runners[count];
    }
    return true;
  }

 private:
  struct Runner {
    Batch batch;
    int end = 0;  // of its leg
  };

  // Returns false if nothing is left to do.
  bool begin_batch(Runner& runner, Stream& stream) {
    Cursor& cursor = runner.batch.cursor;
    if (cursor.mcu == runner.end) {
      if (legs_.empty()) return false;
      cursor = legs_.back().start;  // the longest first
      runner.end = legs_.back().end;
      legs_.pop_back();
    }
    Region wanted = planes_.mcus();
    int across = source_.layout.mcus_across;
    int row = std::max(wanted.top, (cursor.mcu + across - wanted.right) / across);  // of the next wanted MCU
    int first = row * across + wanted.left;
    bool is_wanted = cursor.mcu >= first;
    stream = runner.batch.begin(source_, is_wanted ? first + wanted.width() : first, is_wanted);
    return true;
  }

  const Source& source_;
  Planes& planes_;
  EntropyDecoder decoder_;
  std::vector<Leg> legs_;
  std::array<Runner, EntropyDecoder::most_streams> runners_;
};

}  // namespace

std::optional<Decoded> decode(Bytes file, Region region, int reduction, Marks marks) {
  require(reduction == 1 || reduction == 2 || reduction == 4 || reduction == 8, "a reduction is 1, 2, 4 or 8");
  auto source = Source::open(file);
  if (!source) return {};
  const Layout& layout = source->layout;
  if (region.is_empty() || !Region{0, layout.height, 0, layout.width}.contains(region)) return {};

  Planes planes(layout, region.reduced(reduction), reduction);
  auto legs = plan_route(layout, source->codes, source->scan, planes.mcus(), marks);
  if (!std::make_unique<Relay>(*source, planes, std::move(legs))->run()) return {};
  return std::move(planes).to_rgb();
}

FoundMarks find_marks(Bytes file, int most) {
  auto source = most > 0 ? Source::open(file) : nullptr;
  if (!source) return {};
  int mcus = source->layout.mcus();
  FoundMarks found{{}, std::max(least_spacing, (mcus - 1) / most + 1)};
  auto decoder = std::make_unique<EntropyDecoder>(source->layout, source->codes, source->scan);
  Batch batch;
  while (batch.cursor.mcu < mcus) {
    int next_mark = (found.cursors.size() + 1) * found.spacing;
    Stream stream = batch.begin(*source, std::min(next_mark, mcus), false);
    if (!decoder->decode({&stream, 1}) || !batch.finish(*source, stream)) return {};
    if (batch.cursor.mcu != next_mark) continue;
    auto mark = mark_of(batch.cursor);
    if (!mark) return {};
    found.cursors.push_back(*mark);
  }
  return found;
}

}  // namespace mixfeed::jpeg
