// The filters of the ledger. Without this script they stay hidden.
document.addEventListener("DOMContentLoaded", () => {
  const box = document.querySelector(".wb-choices");
  const choices = [...box.querySelectorAll("select")];
  const cards = [...document.querySelectorAll(".wb-card")];

  function filter() {
    for (const card of cards) {
      card.hidden = choices.some(({ name, value }) => value && !card.dataset[name].split(",").includes(value));
    }
    box.querySelector("output").value = `${cards.filter((card) => !card.hidden).length} of ${cards.length}`;
  }

  // A link to a claim that is filtered out would lead nowhere.
  document.addEventListener("click", ({ target }) => {
    if (!target.matches('.wb-card a[href^="#"]')) return;
    choices.forEach((choice) => (choice.value = ""));
    filter();
  });
  box.addEventListener("change", filter);
  window.addEventListener("pageshow", filter); // going back restores the choices
  box.hidden = false;
});
