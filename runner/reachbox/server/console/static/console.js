// Comforts only: every page works without them.

const box = document.querySelector("form.try");
if (box) {
  // The script outlasts a visit to another page, and going back or reloading does not run it again.
  const fields = [box.elements.code, box.elements.lang];
  const save = () => fields.forEach((field) => sessionStorage.setItem(field.name, field.value));
  if ("sent" in box.dataset) history.replaceState(null, "", location.href);
  else fields.forEach((field) => (field.value = sessionStorage.getItem(field.name) ?? field.value));
  box.addEventListener("input", save);
  box.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) box.requestSubmit();
  });
}
document.querySelector("form.who")?.addEventListener("submit", () => sessionStorage.clear());

// A second click must not send a form twice.
addEventListener("submit", (event) => {
  const form = event.target;
  if (form.method !== "post") return;
  if (form.ariaBusy || (form.dataset.confirm && !confirm(form.dataset.confirm))) return event.preventDefault();
  form.ariaBusy = "true";
  const button = event.submitter ?? form.querySelector("button");
  button.textContent = button.dataset.busy ?? button.textContent;
});

addEventListener("pageshow", (event) => event.persisted && location.reload());
