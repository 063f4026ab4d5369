// Runs the checkboxes in a list of jobs, and enables the action buttons while something is
// selected.
import { all, one } from "./dom.js";

export function setUpSelection(form: HTMLFormElement): void {
  const boxes = all<HTMLInputElement>("[type=checkbox][name=id]", form);
  const wholePage = one<HTMLInputElement>("#select-page");
  const allMatching = form.querySelector<HTMLInputElement>("[name=all]");

  const update = ({ target }: Event): void => {
    if (target === wholePage || target === allMatching) {
      for (const box of boxes) box.checked = target === wholePage && wholePage.checked;
    }
    const ticked = boxes.filter((box) => box.checked).length;
    if (allMatching && ticked > 0) allMatching.checked = false;
    wholePage.checked = ticked === boxes.length;
    wholePage.indeterminate = ticked > 0 && ticked < boxes.length;
    one("output", form).textContent = ticked > 0 ? `${ticked} selected` : "";
    for (const button of all<HTMLButtonElement>("button", form)) {
      button.disabled = ticked === 0 && !allMatching?.checked;
    }
  };
  // Enter on a box would press the first button, whichever action that is.
  form.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && event.target instanceof HTMLInputElement) event.preventDefault();
  });
  form.addEventListener("change", update);
  addEventListener("pageshow", update);
}
