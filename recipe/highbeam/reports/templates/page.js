const collator = new Intl.Collator(undefined, { numeric: true });

function sortBy(heading) {
  const table = heading.closest("table");
  const sign = heading.ariaSort === "ascending" ? -1 : 1;
  table.querySelectorAll("th").forEach((other) => (other.ariaSort = null));
  heading.ariaSort = sign > 0 ? "ascending" : "descending";

  const body = table.tBodies[0];
  const rows = [...body.rows].sort((...pair) => {
    const [a, b] = pair.map((row) => row.cells[heading.cellIndex]);
    const [x, y] = [a.dataset.value, b.dataset.value];
    if (x === undefined) return sign * collator.compare(a.textContent, b.textContent);
    // Cells without a value stay at the bottom in both directions.
    return (x === "") - (y === "") || sign * (x - y);
  });
  body.append(...rows);
}

function reveal(hash) {
  const details = document.getElementById(hash.slice(1));
  if (details) details.open = true;
}

for (const button of document.querySelectorAll(".sortable th button")) {
  button.addEventListener("click", () => sortBy(button.parentElement));
}
for (const link of document.querySelectorAll("#results a")) {
  link.addEventListener("click", () => reveal(link.hash));
}
reveal(location.hash);
