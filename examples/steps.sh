#!/bin/sh
# One step at a time, with room for your own commands between them. A step that is done is skipped,
# so after a failure the same script goes on from there.
#
#     sh examples/steps.sh RECIPE WORK_DIR [OPTION...]
set -eu
recipe=$1 work=$2
shift 2

for step in prepare cmvn dict list; do
    speechkit "$step" -c "$recipe" --work-dir "$work" "$@"
done
echo "$(wc -l < "$work/data/train/text") training utterances, $(wc -l < "$work/data/dict/lang_char.txt") units" >&2

# Results go to standard output and progress to standard error, so this script prints only the WER table.
for step in train average decode score; do
    speechkit "$step" -c "$recipe" --work-dir "$work" "$@"
done
