// Runs highlight.js, whose regular expressions can take very long on some input. syntax.js can terminate a worker.

import hljs from "../vendor/highlight.js-11.13.1/highlight.min.js";

const LOADABLE_LANGUAGES = ["cmake", "dart", "dockerfile", "elixir", "groovy", "haskell", "nix", "powershell", "protobuf", "scala"];
// By file name or extension, where that is not an alias of the language.
const LANGUAGES = new Map(Object.entries({
  "cmakelists.txt": "cmake", containerfile: "dockerfile", jenkinsfile: "groovy", gemfile: "ruby", rakefile: "ruby",
  cfg: "ini", ex: "elixir", exs: "elixir", gradle: "groovy", hs: "haskell", htm: "xml", m: "objectivec", proto: "protobuf",
  ps1: "powershell", pyi: "python", svelte: "xml", vue: "xml",
}));
const MARKUP = /<span class="([^"]*)">|(<\/span>)|(\n)|([^<\n]+)/g;

async function loadLanguage(path) {
  const name = path.toLowerCase().split("/").at(-1);
  const extension = name.split(".").at(-1);
  const language = LANGUAGES.get(name) ?? LANGUAGES.get(extension) ?? extension;
  if (LOADABLE_LANGUAGES.includes(language) && !hljs.getLanguage(language)) {
    hljs.registerLanguage(language, (await import(`../vendor/highlight.js-11.13.1/${language}.min.js`)).default);
  }
  return hljs.getLanguage(language) && language;
}

// Returns the `[scope, length]` runs of each line, so that the page never parses the library's HTML.
function tokenizeText(text, language) {
  const [lines, scopes] = [[[]], []];
  for (const [, className, endTag, newline, content] of hljs.highlight(text, { language }).value.matchAll(MARKUP)) {
    if (className !== undefined) scopes.push(className.match(/^hljs-(\S+)/)?.[1] ?? "");
    else if (endTag) scopes.pop();
    else if (newline) lines.push([]);
    else lines.at(-1).push([scopes.at(-1) ?? "", content.replace(/&[^;]+;/g, "&").length]);
  }
  return lines;
}

addEventListener("message", async ({ data: { path, texts } }) => {
  const language = await loadLanguage(path).catch(() => null);
  postMessage(texts.map((text) => (language ? tokenizeText(text, language) : [])));
});
