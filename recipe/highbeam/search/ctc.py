"""Searching CTC posteriors: the best path, and the best label sequences summed over their alignments."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import tensorflow as tf

from highbeam.batch import Stream
from highbeam.errors import HighbeamError
from highbeam.search.beam import beam_search
from highbeam.search.blanks import LabelScores, without_blanks
from highbeam.search.decoder import Decoder, Nest, Outcome, Pinned, Proposal, Step, Tensor
from highbeam.search.logspace import IMPOSSIBLE, flag_nan, log_add
from highbeam.search.options import Scale, SearchOptions, check_label
from highbeam.search.paths import Path, Twins
from highbeam.search.pruning import prune, reorder, slots, take
from highbeam.search.results import SearchResult


def subtract_prior(log_probs: Tensor, log_prior: Tensor, scale: Scale) -> Tensor:
    """Correct posteriors [..., labels] by a label prior [labels]. A label that was never seen stays as it is."""
    if tuple(log_prior.shape) != (log_probs.shape[-1],):
        raise HighbeamError(f"The prior has shape {log_prior.shape}, but the model has {log_probs.shape[-1]} labels.")
    return log_probs - scale * tf.where(log_prior == IMPOSSIBLE, 0.0, tf.cast(log_prior, tf.float32))


def ctc_greedy_search(log_probs: Stream, blank: int) -> SearchResult:
    """The best path through `log_probs` [batch, time, labels], as a beam of one that scores as that path."""
    check_label("blank_label", blank, log_probs.values.shape[2])
    values, steps = flag_nan(_at_least_one_frame(log_probs.values))[:, None], tf.expand_dims(log_probs.lengths, 1)
    path = tf.argmax(values, 3, output_type=tf.int32)
    repeats = path == tf.pad(path, [[0, 0], [0, 0], [1, 0]], constant_values=blank)[..., :-1]
    step_scores = tf.where(tf.sequence_mask(steps, path.shape[2]), tf.reduce_max(values, 3), 0.0)
    scores = tf.reduce_sum(step_scores, 2)
    result = SearchResult(tf.where(repeats, blank, path), steps, scores, scores, steps > 0, steps, step_scores)
    return without_blanks(result, blank)


def ctc_prefix_search(
    log_probs: Stream,
    options: SearchOptions,
    *,
    lm: Decoder | None = None,
    lm_memory: Nest = None,
    lm_end_label: int | None = 0,
) -> SearchResult:
    """Prefix beam search through `log_probs` [batch, time, labels]. `lm` is scaled already, as by a `Fusion`.

    `lm_end_label` is scored after the last frame. Make it None if the posteriors emit the end label themselves.
    """
    values = _at_least_one_frame(log_probs.values)
    lengths: Tensor = log_probs.lengths
    added = LabelScores(options, values.shape[2], lm, lm_end_label)
    if not options.merge_paths:
        raise HighbeamError("CTC prefix search sums over alignments, so the option merge_paths must be True.")
    if options.suppressed_first_labels:
        raise HighbeamError("The search option suppressed_first_labels does not apply to CTC, whose steps are frames.")
    # Without a language model, all prefixes rank the labels alike. None takes any but the best beam_size of them,
    # not counting the blank and its own last label.
    shortlist = options.beam_size + 2
    needs_all = lm is not None or options.suppressed_labels or options.keep_trellis or values.shape[2] < 2 * shortlist
    core_options = replace(options, merge_paths=False, blank_label=None, length_reward=None, keep_final_state=False)
    result = beam_search(
        _PrefixDecoder(added, None if needs_all else shortlist),
        _Memory(values, lengths, lengths if lm_memory is None else lm_memory),
        core_options,
        max_lengths=tf.where(lengths > 0, lengths + added.end_steps, 0),
        max_steps=values.shape[1] + added.end_steps,
    )
    result = without_blanks(result._replace(labels=result.records, records=()), added.blank)
    # The step at which a prefix entered the beam is no time to report: `ctc_align` finds those.
    return result._replace(frames=None)


def _at_least_one_frame(values: Tensor) -> Tensor:
    return tf.pad(tf.cast(values, tf.float32), [[0, 0], [0, int(values.shape[1] == 0)], [0, 0]])


class _Memory(NamedTuple):
    log_probs: Tensor
    lengths: Tensor
    lm: Nest


class _Prefixes(NamedTuple):
    """[batch, beam]: the scores of the alignments that end in a blank, and of those that end in the last label."""

    in_blank: Tensor
    in_label: Tensor
    path: Path
    lm: Nest


@dataclass(frozen=True)
class _PrefixDecoder:
    """One step a frame. Choosing the blank keeps the prefix, whether the frame is a blank or repeats a label."""

    added: LabelScores
    shortlist: int | None  # propose only the blank and so many labels of each frame

    def initial_state(self, memory: _Memory, beam_size: int) -> _Prefixes:
        shape = (memory.lengths.shape[0], beam_size)
        lm_state = self.added.initial_state(memory.lm, beam_size)
        return _Prefixes(tf.zeros(shape), tf.fill(shape, IMPOSSIBLE), Path.empty(*shape), lm_state)

    def before_step(self, state: _Prefixes, step: Step) -> Proposal:
        log_probs, lengths, lm_memory = step.memory
        blank, last = self.added.blank, state.path.last
        frame = tf.gather(log_probs, tf.minimum(step.index, log_probs.shape[1] - 1), axis=1)
        at_end = (step.index >= lengths)[:, None]
        taking, lm_state = self.added.add(frame[:, None], state.lm, step._replace(memory=lm_memory), at_end)

        def ready(slots: Tensor, labels: Tensor) -> Tensor:
            """The score from which a label starts. The same label again starts a new one only after a blank."""
            last_labels, in_blank, in_any = reorder((last, state.in_blank, step.scores), slots)
            return tf.where(labels == last_labels[..., None], in_blank[..., None], in_any[..., None])

        twins = Twins.find(state.path, step.live)
        by_twin = ready(tf.maximum(twins.slots, 0), last[..., None])[..., 0] + twins.scores(taking)
        by_repeat = state.in_label + take(frame, twins.labels)
        in_label = tf.where(at_end, IMPOSSIBLE, log_add(by_repeat, by_twin))
        in_blank = step.scores + taking[:, :, blank]

        columns = tf.broadcast_to(tf.range(frame.shape[1]), [frame.shape[0], 1, frame.shape[1]])
        if self.shortlist is not None:
            columns, taking, twins = _shortlisted(taking, twins, blank, self.shortlist)
            blank = 0
        extended = ready(slots(*last.shape), columns) + taking
        totals = twins.replace(extended, tf.fill(last.shape, IMPOSSIBLE), log_add(in_blank, in_label), blank)
        prefixes = _Prefixes(in_blank, in_label, state.path, lm_state)
        return Proposal(totals, (prefixes, Pinned(columns[:, 0])), is_total=True)

    def after_step(self, state: tuple[_Prefixes, Pinned], step: Step) -> Outcome:
        old, columns = state
        labels = take(columns.value, step.labels)
        stays = labels == self.added.blank
        prefixes = _Prefixes(
            in_blank=tf.where(stays, old.in_blank, IMPOSSIBLE),
            in_label=tf.where(stays, old.in_label, step.scores),
            path=old.path.extended(labels, self.added.blank),
            lm=self.added.after_step(old.lm, step._replace(memory=step.memory.lm)),
        )
        is_last_step = step.index + 1 == step.memory.lengths + self.added.end_steps
        return Outcome(prefixes, ended=tf.broadcast_to(is_last_step[:, None], stays.shape), records=labels)


def _shortlisted(taking: Tensor, twins: Twins, blank: int, count: int) -> tuple[Tensor, Tensor, Twins]:
    """The blank and the best labels of `taking` [batch, 1, labels], their scores, and the twins among them."""
    _, labels, scores = prune(flag_nan(taking), count)
    columns = tf.pad(labels, [[0, 0], [1, 0]], constant_values=blank)[:, None]
    scores = tf.pad(tf.where(labels == blank, IMPOSSIBLE, scores), [[0, 0], [1, 0]])[:, None]
    is_listed = (columns == twins.labels[..., None]) & (scores > IMPOSSIBLE)
    column = tf.reduce_max(tf.where(is_listed, tf.range(count + 1), 0), 2)
    return columns, scores, Twins(tf.where(column > 0, twins.slots, -1), column)
