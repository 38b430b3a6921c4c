// Each agent has its own tbody, so that its details row moves with it when the table is sorted.
for (const header of document.querySelectorAll("th[data-sign]")) {
  header.addEventListener("click", () => {
    const table = header.closest("table");
    const order = header.getAttribute("aria-sort");
    const ascending = order ? order === "descending" : header.dataset.sign <= 0;  // best first
    for (const other of table.tHead.rows[0].cells) other.removeAttribute("aria-sort");
    header.setAttribute("aria-sort", ascending ? "ascending" : "descending");

    const getCell = body => body.rows[0].cells[header.cellIndex] ?? document.createElement("td");
    const isEmpty = body => header.dataset.sign === "0" ? !getCell(body).textContent : !getCell(body).dataset.number;
    const compareCells = (a, b) => a.dataset.number - b.dataset.number
      || a.textContent.localeCompare(b.textContent, "en", { numeric: true });
    table.append(...[...table.tBodies].sort((a, b) =>
      a.matches(".failed") - b.matches(".failed")
      || isEmpty(a) - isEmpty(b)
      || (ascending ? 1 : -1) * compareCells(getCell(a), getCell(b))));
  });
}

for (const button of document.querySelectorAll("button[aria-expanded]")) {
  button.addEventListener("click", () => {
    const details = button.closest("tr").nextElementSibling;
    details.hidden = !details.hidden;
    button.setAttribute("aria-expanded", !details.hidden);
  });
}

for (const video of document.querySelectorAll("video")) {
  if (!matchMedia("(prefers-reduced-motion: reduce)").matches) video.autoplay = true;
}
