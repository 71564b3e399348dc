// Pointing at an instruction explains it, and lights up what it waits for, reads and feeds.
(() => {
  if (window.warpbookPointing) return;
  window.warpbookPointing = true;
  document.documentElement.classList.add("wb-scripts");
  const MARKS = ["wb-here", "wb-awaited", "wb-writer", "wb-reader"];

  // "R2:4,7 P0:5" gives [["R2", ["4", "7"]], ["P0", ["5"]]].
  const parse = (facts) =>
    (facts ? facts.split(" ") : []).map((item) => {
      const [name, indices] = item.split(":");
      return [name, indices ? indices.split(",") : []];
    });

  const siblings = (row) =>
    [...row.closest(".wb-code").querySelectorAll("[data-n]")].filter(
      (other) => other.dataset.s === row.dataset.s,
    );

  const opcode = (row) => row.querySelector("b").textContent;

  function names(rows) {
    const some = rows.slice(0, 3).map((row) => `${opcode(row)} at ${row.firstChild.textContent}`);
    return some.join(", ") + (rows.length > 3 ? ` and ${rows.length - 3} more` : "");
  }

  function explain(row, view) {
    const all = siblings(row);
    const byIndex = new Map(all.map((other) => [other.dataset.n, other]));
    const rowsOf = (indices) => [...new Set(indices)].map((n) => byIndex.get(n)).filter(Boolean);
    const term = [...view.querySelectorAll("dt")].find((dt) => dt.textContent === opcode(row));
    const sentences = [["wb-here", `: ${term.nextSibling.textContent}`]];
    const say = (mark, rows, words) => {
      rows.forEach((other) => other.classList.add(mark));
      sentences.push([mark, words]);
    };

    for (const [board, indices] of parse(row.dataset.w)) {
      const held = rowsOf(indices);
      say("wb-awaited", held, `Waits on scoreboard ${board}${held.length ? ` for ${names(held)}` : ""}.`);
    }
    const writers = rowsOf(parse(row.dataset.r).flatMap(([, indices]) => indices));
    if (writers.length) say("wb-writer", writers, `Reads from ${names(writers)}.`);
    const readers = all.filter((other) =>
      parse(other.dataset.r).some(([, indices]) => indices.includes(row.dataset.n)),
    );
    if (readers.length) say("wb-reader", readers, `Read by ${names(readers)}.`);
    if (row.dataset.c) sentences.push(["", `Control: ${row.dataset.c}.`]);
    if (row.dataset.d) sentences.push(["", `Changed: ${row.dataset.d}.`]);

    view.querySelector(".wb-explain").replaceChildren(
      ...sentences.map(([mark, words]) => {
        const span = document.createElement("span");
        span.className = mark;
        span.textContent = `${words} `;
        return span;
      }),
    );
    view.querySelector(".wb-explain span").prepend(term.firstChild.cloneNode(true));
  }

  // Scroll a long pane to a line, and leave the page where it is.
  function reveal(line) {
    const pane = line.parentElement;
    const above = line.getBoundingClientRect().top - pane.getBoundingClientRect().top;
    if (above < 0 || above > pane.clientHeight - 20) pane.scrollTop += above - pane.clientHeight / 2;
  }

  function point(target) {
    const row = target.closest?.(".wb-view [data-n], .wb-view [data-l]");
    if (!row) return;
    const view = row.closest(".wb-view");
    view.querySelector(".wb-explain").replaceChildren();
    view.querySelectorAll(MARKS.map((mark) => `.${mark}`).join()).forEach((lit) => lit.classList.remove(...MARKS));
    row.classList.add("wb-here");
    if (row.dataset.l) {
      const pane = row.dataset.n ? ".wb-src" : ".wb-code";
      const partners = row.closest(".wb-pair").querySelectorAll(`${pane} [data-l="${row.dataset.l}"]`);
      partners.forEach((partner) => partner.classList.add("wb-here"));
      if (partners.length) reveal(partners[0]);
    }
    if (row.dataset.n) explain(row, view);
  }

  let pointed = null; // not mouseover, which also fires when the keys scroll a row under the pointer
  let held = null; // a clicked row stays explained, so that the pointer can reach the link
  document.addEventListener("mousemove", (event) => {
    if (!held?.closest(".wb-panel").contains(event.target)) held = null;
    if (!held && event.target !== pointed) point((pointed = event.target));
  });
  document.addEventListener("click", (event) => {
    const row = event.target.closest?.(".wb-view [data-n]");
    held = row === held ? null : row;
    point(event.target);
  });
  document.addEventListener("change", (event) =>
    event.target.closest(".wb-view")?.querySelector(".wb-explain").replaceChildren(),
  );
  document.addEventListener("keydown", (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!step || !event.target.matches(".wb-code")) return;
    const rows = [...event.target.querySelectorAll("[data-n]")].filter((row) => row.checkVisibility());
    const next = rows[rows.findIndex((row) => row.classList.contains("wb-here")) + step];
    if (!next) return;
    event.preventDefault();
    point(next);
    next.scrollIntoView({ block: "nearest" });
  });
})();
