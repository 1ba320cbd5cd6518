// A classic script, not a module: it runs before the first paint, so the page never flashes the wrong theme.
document.documentElement.dataset.theme = localStorage.getItem("kandev-theme") ?? "";
