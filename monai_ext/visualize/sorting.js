"use strict";
// A click on a title sorts its table by that column, and another click reverses the order. Empty cells stay last.
function sortBy(table, title) {
  const sign = title.ariaSort === "ascending" ? -1 : 1;
  for (const other of title.parentElement.cells) other.ariaSort = null;
  title.ariaSort = sign > 0 ? "ascending" : "descending";
  const compare = (...rows) => {
    const [first, second] = rows.map((row) => row.cells[title.cellIndex].textContent);
    if (!first || !second) return !first - !second;
    return sign * (isNaN(first - second) ? first.localeCompare(second, "en", { numeric: true }) : first - second);
  };
  table.tBodies[0].append(...[...table.tBodies[0].rows].sort(compare));
}

for (const title of document.querySelectorAll(".sortable th")) {
  const button = document.createElement("button");
  button.append(...title.childNodes);
  title.append(button);
  title.onclick = () => sortBy(title.closest("table"), title);
}
