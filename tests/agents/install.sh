#!/usr/bin/env bash
# Install real agents and MCP test clients under ~/.cache, then print the PATH prefix that finds them.
# Usage: install.sh [claude] [codex] [gemini] [opencode] [srt] [mcp]    (default: all)
set -euo pipefail
exec 3>&1 1>&2  # Callers capture stdout, so nothing but the prefix may reach it.

make --silent -C "$(dirname "$0")/../.." check-node

cache_directory="$HOME/.cache/kandev-django"
[ $# -gt 0 ] || set -- claude codex gemini opencode srt mcp

packages=()
for name in "$@"; do
    case "$name" in
        claude) packages+=(@agentclientprotocol/claude-agent-acp@0.119.2) ;;
        codex) packages+=(@agentclientprotocol/codex-acp@2.18.0) ;;
        gemini) packages+=(@google/gemini-cli@0.72.0) ;;
        opencode) packages+=(opencode-ai@1.19.6) ;;
        srt) packages+=(@anthropic-ai/sandbox-runtime@0.0.84) ;;
        mcp) packages+=(@modelcontextprotocol/inspector@2.19.0 @modelcontextprotocol/conformance@0.1.16) ;;
        *) echo "Unknown package '$name'. Choose from: claude codex gemini opencode srt mcp."; exit 2 ;;
    esac
done

# The real binary, because a version manager's shim does not work with the agents' scratch HOME.
prefix="$cache_directory/npm/node_modules/.bin:$(dirname "$(node -p process.execPath)")"

# The list is written only after npm succeeds, so that an interrupted install is repeated.
installed_list="$cache_directory/npm/installed.txt"
mkdir -p "$cache_directory/npm"
touch "$installed_list"
missing_packages=()
for package in "${packages[@]}"; do
    grep -qxF "$package" "$installed_list" && grep -qsF "\"${package##*@}\"" "$cache_directory/npm/node_modules/${package%@*}/package.json" ||
        missing_packages+=("$package")
done
if [ ${#missing_packages[@]} -gt 0 ]; then
    PATH="$prefix:$PATH" npm install --prefix "$cache_directory/npm" --save-exact --no-audit --no-fund "${missing_packages[@]}"
    printf '%s\n' "${missing_packages[@]}" >>"$installed_list"
fi

echo "$prefix" >&3
