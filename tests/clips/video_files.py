"""Small video files, made with PyAV alone, and FFmpeg's own pictures of them."""

import io
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

QUIET_X265 = "log-level=none:pools=none:frame-threads=1"


def grey_frames(count=50, size=(48, 64)):
    """Frame ``n`` is flat grey with a luma of 16 + 4n, so that ``numbers_of`` can tell it. At most 55."""
    height, width = size
    for number in range(count):
        planes = np.full((height * 3 // 2, width), 128, np.uint8)
        planes[:height] = 16 + 4 * number
        yield av.VideoFrame.from_ndarray(planes, format="yuv420p")


def numbers_of(frames):
    """The numbers of ``grey_frames``, from their uint8 RGB pixels."""
    return [round(float(np.asarray(frame).mean()) * 219 / 255 / 4) for frame in frames]


def moving_frames(count=50, size=(48, 64), seed=0):
    """Smooth colours that drift, so that each frame leans on its neighbours and no two corners are alike."""
    y, x = np.mgrid[: size[0], : size[1]]
    for number in range(count):
        waves = [np.sin((x + 2 * number) / (9 + 3 * c) + seed) + np.cos((y - number) / (13 - 2 * c)) for c in range(3)]
        yield (128 + 55 * np.stack(waves, axis=-1)).astype(np.uint8)


def write_video(
    path, frames=None, codec="libx264", options=None, *, rate=10, ticks=None, turn=None, muxer=None, **settings
):
    """Encode ``frames``, which are RGB arrays or PyAV's frames. The ending of ``path`` chooses the container.

    Args:
        options: The encoder's. By default, H.264 is nearly lossless, with B-frames and a key frame in every 25.
        ticks: When each frame is shown, in units of ``1 / rate`` seconds.
        turn: The arguments of ``set_display_rotation``.
        muxer: The container's options.
        settings: Attributes of the encoder, such as ``pix_fmt``.
    """
    frames = list(grey_frames() if frames is None else frames)
    frames = [av.VideoFrame.from_ndarray(frame) if isinstance(frame, np.ndarray) else frame for frame in frames]
    if options is None:
        options = {"qp": "1", "g": "25", "sc_threshold": "0", "b_strategy": "0"} if codec == "libx264" else {}
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options=muxer) as file:
        stream = file.add_stream(codec, rate=rate, options=options)
        settings = {"height": frames[0].height, "width": frames[0].width, "pix_fmt": "yuv420p", **settings}
        for name, value in {"thread_count": 1, **settings}.items():
            setattr(stream.codec_context, name, value)
        if turn:
            stream.set_display_rotation(*turn)
        for frame, tick in zip(frames, ticks or range(len(frames))):
            frame = frame.reformat(format=settings["pix_fmt"], threads=1)
            frame.pts, frame.time_base = tick, Fraction(1, rate)
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return Path(path)


def remux(source, path, *, without=(), earlier=0, stamps_in_order=False):
    """Copy a video's packets, ``without`` some. Those that ``earlier`` seconds put before 0 are hidden."""
    with av.open(str(source)) as old, av.open(str(path), "w") as new:
        stream = new.add_stream_from_template(old.streams.video[0])
        for number, packet in enumerate(old.demux(video=0)):
            if number in without or not packet.size:
                continue
            shift = round(earlier / packet.time_base)
            packet.pts, packet.dts = packet.pts - shift, packet.dts - shift
            if stamps_in_order:
                packet.pts = packet.dts = packet.dts + round(1 / packet.time_base)
            packet.stream = stream
            new.mux(packet)
    return Path(path)


def write_sound(path):
    """A file with no video."""
    with av.open(str(path), "w") as file:
        stream = file.add_stream("aac", rate=8000, layout="mono")
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 4096), np.float32), format="fltp", layout="mono")
        silence.sample_rate = 8000
        file.mux([*stream.encode(silence), *stream.encode()])
    return Path(path)


def played(path, *filters):
    """Every frame as FFmpeg reads it in order: uint8 (h, w, 3), after filters such as ``hflip``."""
    with av.open(io.BytesIO(Path(path).read_bytes())) as file:
        stream = file.streams.video[0]
        stream.thread_count = 1
        graph = None
        for frame in file.decode(stream):
            rgb = frame.reformat(format="rgb24", threads=1)
            if filters and graph is None:
                graph = av.filter.Graph()
                graph.threads = 1
                source = graph.add_buffer(width=rgb.width, height=rgb.height, format="rgb24", time_base=rgb.time_base)
                steps = [graph.add(*text.split("=", 1)) for text in filters]
                graph.link_nodes(source, *steps, graph.add("buffersink")).configure()
            if graph:
                graph.push(rgb)
                rgb = graph.pull()
            yield rgb.to_ndarray()
