#!/usr/bin/env bash
# BASE is the commit that a pull request would change, if this is one.
set -euo pipefail
porta compile --check
[[ -n ${BASE:-} ]] || exit 0
if ! git cat-file -e "$BASE:./porta.plan" 2> /dev/null; then
    echo "The base has no porta.plan, or was not checked out: use \`fetch-depth: 0\`." >> "$GITHUB_STEP_SUMMARY"
    exit 0
fi
# A gain is for the reviewer to weigh, and fails nothing.
porta diff "$BASE:./porta.plan" porta.plan --format markdown >> "$GITHUB_STEP_SUMMARY" || [[ $? == 1 ]]
