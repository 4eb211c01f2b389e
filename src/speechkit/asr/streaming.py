"""Recognition while the audio arrives."""

import numpy as np
import soxr
import torch
from torch import Tensor

from speechkit.asr.engine import PREFIX_MODES, Engine
from speechkit.asr.pauses import first_sound, sounding
from speechkit.asr.search.prefix import best_units
from speechkit.asr.search.types import Encoded
from speechkit.asr.timing import make_segment
from speechkit.asr.transcript import Segment, Transcript
from speechkit.data.audio import conform
from speechkit.errors import ConfigError, SpeechkitError

CHUNK = 16
"""Encoder frames per step, unless the model or the config says otherwise."""
LEAD_IN = 0.4
"""Seconds of the pause that ends an utterance that are kept for the next one."""
IDLE = 3.0
"""After so many seconds with no speech at all, the utterance starts afresh."""


class Stream:
    """One mono channel. An utterance ends at a pause or by decode.max_seconds; the next waits for sound."""

    def __init__(self, engine: Engine, sample_rate: int, endpoint: float, nbest: int) -> None:
        engine.check_streams()
        if engine.first_pass or not engine.loss.ctc_weight:
            raise ConfigError("streaming needs a CTC head, and takes no graph")
        if not endpoint > 0:
            raise ConfigError(f"endpoint is the seconds of pause that end an utterance, so not {endpoint}")
        conform(np.zeros(0, np.int16), sample_rate, sample_rate)  # for its check of the rate
        self.engine, self.sample_rate, self.endpoint, self.nbest = engine, sample_rate, endpoint, nbest
        self._rate, self._chunk = engine.features.sample_rate, engine.chunk or CHUNK
        self._resampler = (
            None if sample_rate == self._rate else soxr.ResampleStream(sample_rate, self._rate, 1)
        )
        self._frame_samples = engine.subsampling.rate * engine.features.hop
        self._samples, self._odd_byte = np.zeros(0, np.int16), b""
        self._origin = 0
        """The recording's sample at which the utterance, and so `_samples`, starts."""
        self._finals: list[Segment] = []
        self._finished = self._waiting = False
        self._begin()

    def _begin(self) -> None:
        empty = torch.zeros(0, 0, 0, 0, device=self.engine.device)
        self._caches, self._search = (empty, empty), self.engine.new_prefix_search()
        self._frames: list[Tensor] = []
        self._log_probs: list[Tensor] = []
        self._offset = self._blanks = 0

    def feed(self, audio: np.ndarray | bytes) -> list[Segment]:
        """Take int16 or float samples, or 16-bit little-endian bytes, in a piece of any size.

        Returns the utterances that ended in it and then, if there is news, the open one's partial result.
        """
        if isinstance(audio, bytes | bytearray | memoryview):
            data = self._odd_byte + bytes(audio)
            audio, self._odd_byte = np.frombuffer(data, "<i2", len(data) // 2), data[len(data) // 2 * 2 :]
        if (audio := np.asarray(audio)).ndim != 1 and audio.shape[1:] != (1,):
            raise SpeechkitError(f"a stream takes one channel, not an array of the shape {audio.shape}")
        samples = conform(audio.reshape(-1), self.sample_rate, self.sample_rate)
        known, position = len(self._finals), (self._origin, self._offset)
        self._take(samples, last=False)
        news = self._finals[known:]
        if self._offset and position != (self._origin, self._offset):
            text = self.engine.tokenizer.decode(self._search.hypotheses()[0].units)
            news += [Segment(text, *self._span(self._offset), final=False)] * bool(text)
        return news

    def finish(self) -> Transcript:
        """End the stream, and return all of its utterances."""
        self._take(np.zeros(0, np.int16), last=True)
        self._finished = True
        if self.engine.fbank.frames(len(self._unread)) >= self.engine.subsampling.context:
            self._step(self._unread)
        seconds = (self._origin + len(self._samples)) / self._rate
        self._close(len(self._samples) / self._frame_samples)
        return Transcript("stream", seconds, tuple(self._finals))

    @property
    def _unread(self) -> np.ndarray:
        return self._samples[self._offset * self._frame_samples :]

    def _span(self, frames: float) -> tuple[float, float]:
        return self._origin / self._rate, (self._origin + frames * self._frame_samples) / self._rate

    def _take(self, samples: np.ndarray, last: bool) -> None:
        if self._finished:
            raise SpeechkitError("this stream is finished; start another")
        if self._resampler:
            resampled = self._resampler.resample_chunk(samples.astype(np.float32), last)
            samples = conform(resampled / 32768, self._rate, self._rate)
        self._samples = np.concatenate([self._samples, samples])
        features, second = self.engine.features, 1 / self.engine.frame_seconds
        overlap = (self.engine.subsampling.context - 1) * features.hop + features.window_size
        window = (self._chunk - 1) * self._frame_samples + overlap
        while self._awake(last) and len(self._unread) >= window:
            self._step(self._unread[:window])
            left = self.engine.config.max_seconds * second - self._offset
            # Near the length limit a shorter pause will do.
            pause = IDLE if self._blanks == self._offset else self.endpoint
            pause = min(pause, 0.2) if left < self._offset / 4 else pause
            if self._blanks >= pause * second or left < self._chunk:
                done = self._offset - min(self._blanks // 2, round(LEAD_IN * second))
                self._waiting = self._blanks >= min(self.endpoint, IDLE) * second
                self._close(done)
                self._drop(done * self._frame_samples)
                self._begin()

    def _drop(self, count: int) -> None:
        self._samples, self._origin = self._samples[count:], self._origin + count

    def _awake(self, last: bool) -> bool:
        """Pass over the rest of a pause, in which a model would be tempted to hear words."""
        while self._waiting and len(self._samples) >= (1 if last else self._rate):
            start = first_sound(self._samples[: self._rate], self._rate)
            self._waiting = start is None
            self._drop(min(self._rate // 4, len(self._samples)) if start is None else start)
        return not self._waiting

    def _step(self, samples: np.ndarray) -> None:
        engine = self.engine
        with engine.running():
            features = engine.fbank(torch.from_numpy(samples).to(engine.device).unsqueeze(0))
            keep = self._chunk * engine.config.left_chunks
            frames, attention, convolution = engine.network.encoder.step(
                features, self._offset, keep, *self._caches
            )
            log_probs = engine.log_probs(frames)
        self._caches = attention, convolution
        self._frames.append(frames)
        self._log_probs.append(log_probs)
        scores, units = best_units(log_probs[0], engine.config.beam)
        self._search.feed(scores, units)
        self._offset += len(units)
        spoken = np.flatnonzero(units[:, 0] != engine.tokenizer.blank)
        self._blanks = len(units) - 1 - int(spoken[-1]) if len(spoken) else self._blanks + len(units)

    def _close(self, frames: float) -> None:
        """Make the open utterance final, ending after so many frames."""
        if not self._offset:
            return
        engine, mode = self.engine, self.engine.config.modes[0]
        with engine.running():
            lengths = torch.tensor([self._offset], device=engine.device)
            encoded = Encoded(torch.cat(self._frames, 1), lengths, torch.cat(self._log_probs, 1))
            if mode not in PREFIX_MODES:
                ranked = engine.search(encoded, self.nbest)[0][mode]
            else:
                ranked = self._search.hypotheses()
                ranked = engine.rescore(encoded, [ranked])[0] if mode == "attention_rescoring" else ranked
        segment = make_segment(engine, ranked, encoded.log_probs[0].cpu().numpy(), self.nbest)
        if segment.text:
            start, end = self._span(frames)
            low, high = sounding(self._samples[: round(frames * self._frame_samples)], self._rate)
            self._finals.append(segment.placed(start, end, (start + low, start + high)))
