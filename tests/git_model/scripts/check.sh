#!/bin/sh
# The repository's required check. It appends the task, the tree and the file names that passed to checks.log.
# If the file `pause` exists, one run renames it to `paused`, and waits until the test deletes that.
set -eu
: "${MODEL_RECORDS:=$KANDEV_REPOSITORY/../records}"  # Only the agent has that variable.
if mv "$MODEL_RECORDS/pause" "$MODEL_RECORDS/paused" 2>/dev/null; then
    while [ -e "$MODEL_RECORDS/paused" ]; do sleep 0.02; done
fi
set -- broken-*
if [ -e "$1" ]; then echo "MODEL_CHECK_FAILED: $1 exists"; exit 1; fi
set -- exclusive-*
if [ $# -gt 1 ]; then echo "MODEL_CHECK_FAILED: $* exclude each other"; exit 1; fi
export GIT_INDEX_FILE="$MODEL_RECORDS/index-$$"
git read-tree HEAD
git add --all
echo "$KANDEV_TASK_ID" "$(git write-tree)" * >>"$MODEL_RECORDS/checks.log"
rm "$GIT_INDEX_FILE"
