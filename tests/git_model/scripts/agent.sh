# The shell functions from which the agent's turns are composed. $TASK_BRANCH is the branch that the prompt named.
set -eu
export GIT_EDITOR=true GIT_COMMITTER_NAME=Agent GIT_AUTHOR_NAME=Agent EMAIL=agent@localhost
git_directory=$(git rev-parse --absolute-git-dir)

write_file() { echo "$1" >"$1"; }

commit_file() {
    write_file "$1"
    git add --force "$1"
    git commit --quiet --message "Add $1" ${2:-}
}

commit_all() {
    git add --all
    git diff --cached --quiet || git commit --quiet --message "Commit the remaining files"
}

# Amend the last commit with the file $2 if it is by the task named $1, which may have landed it already.
amend_commit() {
    case $(git log -1 --format=%s) in
    "Add work-$1-"*) commit_file "$2" --amend ;;
    *) commit_file "$2" ;;
    esac
}

# Replace the commits since $1 with one, if the branch has merged $1.
squash_commits() {
    git merge-base --is-ancestor "$1" HEAD || return 0
    git reset --quiet --soft "$1"
    commit_all
}

stash_file() {
    write_file "$1"
    git stash push --quiet --include-untracked -- "$1"
}

stop_rebase_halfway() {
    commit_all
    commit_file "$1"
    commit_file "$2"
    GIT_SEQUENCE_EDITOR="sed -i.bak 1s/^pick/edit/" git rebase --quiet --interactive HEAD~2
}

commit_in_submodule() {
    (cd vendor && commit_file "$1")
}

is_rebasing() { [ -d "$git_directory/rebase-merge" ]; }

# Text conflicts keep the lines of both sides. A submodule conflict keeps our side.
resolve_conflicts() {
    for path in $(git diff --name-only --diff-filter=U); do
        if [ "$path" = vendor ]; then
            git update-index --cacheinfo "160000,$(git rev-parse :2:vendor),vendor"
        else
            grep -v '^[<=>]\{7\}' "$path" >"$git_directory/resolved"
            mv "$git_directory/resolved" "$path"
            git add --force "$path"
        fi
    done
}

finish_operation() {
    for _ in $(seq 50); do
        is_rebasing || break
        resolve_conflicts
        git rebase --continue || true
    done
    if [ -e "$git_directory/MERGE_HEAD" ]; then
        resolve_conflicts
        git commit --quiet --no-verify --no-edit
    fi
}

update_submodule() {
    [ -e vendor/.git ] || return 0
    commit=$(git rev-parse :vendor)
    [ "$(git -C vendor rev-parse HEAD)" != "$commit" ] || return 0
    git -C vendor cat-file -e "$commit" || git -C vendor fetch --quiet "$MODEL_REPOSITORY/vendor" "$commit"
    git -C vendor checkout --quiet --detach "$commit"
}

# Run a `git merge` or a `git rebase` to its end.
integrate_commits() {
    commit_all
    "$@" || is_rebasing || [ -e "$git_directory/MERGE_HEAD" ]
    finish_operation
    update_submodule
}

# Put all the work on the task's branch, in a state that can be committed.
repair_checkout() {
    finish_operation
    rm -rf nested-*/.git vendor/untracked
    rm -f broken-* secret-*
    git update-index --remove -- $(git ls-files 'secret-*')
    if [ "$(git branch --show-current)" != "$TASK_BRANCH" ]; then
        commit_all
        other_head=$(git rev-parse HEAD)
        git switch --quiet "$TASK_BRANCH"
        update_submodule
        integrate_commits git merge --quiet --no-edit "$other_head"
    fi
}

# Append to turns.log: the task, its git directory, the tree of its files, its index's hash, and its commits.
record_turn() {
    index="$MODEL_RECORDS/index-$$"
    cp -p "$git_directory/index" "$index"
    GIT_INDEX_FILE=$index git add --all -- . ':!vendor' ':!nested-*'
    tree=$(GIT_INDEX_FILE=$index git write-tree)
    rm "$index"
    commits=$(git for-each-ref --format='%(objectname)' "refs/heads/$TASK_BRANCH" refs/stash)
    is_rebasing || commits="$commits $(git rev-parse HEAD)"
    index_hash=$(git ls-files --stage | git hash-object --stdin)
    echo "$KANDEV_TASK_ID" "$git_directory" "$tree" "$index_hash" $commits >>"$MODEL_RECORDS/turns.log"
}
