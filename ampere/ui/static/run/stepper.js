// Goes through a run one event at a time.
import { fill, h } from "../kit/dom.js";
import { number } from "../kit/format.js";

export class Stepper {
  #slider;
  #label = h("output");

  // `onStep` gets how many events to show, or null for all there are and will be.
  constructor(onStep) {
    this.onStep = onStep;
    this.#slider = h("input", {
      type: "range",
      min: 1,
      "aria-label": "Event",
      oninput: () => this.move(0),
    });
    const button = (sign, label, onclick) =>
      h("button.small", { "aria-label": label, title: label, onclick }, sign);
    const [back, on] = [
      button("‹", "One event back", () => this.move(-1)),
      button("›", "One event on", () => this.move(1)),
    ];
    this.element = h(
      ".stepper",
      back,
      on,
      this.#slider,
      this.#label,
      button("Latest", "Latest: show every event", () => onStep(null)),
    );
  }

  move(by) {
    const step = Math.min(this.#slider.max, Math.max(1, this.#slider.valueAsNumber + by));
    this.onStep((this.#slider.value = step));
  }

  show(step, total) {
    Object.assign(this.#slider, { max: total, value: step ?? total });
    fill(
      this.#label,
      step ? `event ${number(step)} of ${number(total)}` : `${number(total)} events`,
    );
  }
}
