// Comforts only: every page works without them.

document.querySelector(".try textarea")?.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) event.target.form.requestSubmit();
});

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
