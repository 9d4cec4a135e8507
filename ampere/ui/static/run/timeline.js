// Folds a run's events into rows. Folding only the first so many shows the run as it stood then.
import { builtin } from "../wording.js";

const KINDS = {
  PhaseEntered: "phase",
  ModelCalled: "model",
  ToolCalled: "tool",
  QuestionAsked: "question",
  RunWaiting: "wait",
};
const ENDS = new Set([
  "PhaseExited",
  "ModelReplied",
  "ModelFailed",
  "ToolFinished",
  "QuestionClosed",
]);
const ANSWERS = new Set(["QuestionAnswered", "QuestionDismissed", "QuestionTimedOut"]);
const NOTES = new Set(["ModelRetried", "ToolDispatched", ...ANSWERS]);
const STATUSES = {
  RunWaiting: "waiting",
  RunResumed: "running",
  RunCompleted: "completed",
  RunFailed: "failed",
  RunCancelled: "cancelled",
};
const WAIT = Symbol("the call id of a wait");

// In milliseconds, with the microseconds that Date drops.
export const momentOf = (event) =>
  Date.parse(event.time) + Number(event.time.match(/\.\d{3}(\d{3})/)?.[1] ?? 0) / 1000;

export class Timeline {
  rows = [];
  events = [];
  touched = []; // the row of each event
  status = "running";
  usage = { calls: 0, input_tokens: 0, output_tokens: 0, dollars: 0, unpriced: 0 };
  output = null;
  // Working time. It stands still while the run waits or its process is down, or all else would be a sliver.
  clock = 0;
  lastMoment = null;
  #open = new Map();

  add(event) {
    const name = builtin(event);
    this.#tick(event, name);
    const open = this.#open.get(name === "RunResumed" ? WAIT : event.call);
    let row = open;
    if (open && (ENDS.has(name) || name === "RunResumed")) this.#end(open, event);
    else if (open && NOTES.has(name)) this.#note(open, event, name);
    else row = this.#begin(event, name);
    this.events.push(event);
    this.touched.push(row);
    this.status = STATUSES[name] ?? this.status;
    if (event.call === "output") this.output = event;
    if (name === "ModelReplied" && event.data?.model && !event.inherited)
      this.#count(event.data.usage);
    if (this.ended && this.#open.has(WAIT)) this.#end(this.#open.get(WAIT), event);
  }

  get ended() {
    return !["running", "waiting"].includes(this.status);
  }

  get open() {
    return [...this.#open.values()];
  }

  #tick(event, name) {
    const [moment, previous] = [momentOf(event), this.events.at(-1)];
    const wasAway =
      !previous || this.status === "waiting" || name === "RunResumed" || name === "QuestionClosed";
    if (!wasAway && previous.inherited === event.inherited)
      this.clock += Math.max(0, moment - this.lastMoment);
    this.lastMoment = moment;
  }

  #begin(event, name) {
    const kind = KINDS[name] ?? "instant";
    const call = kind === "wait" ? WAIT : event.call;
    const around = (outer) =>
      typeof outer === "string" &&
      event.call?.startsWith(outer) &&
      /^[.-]/.test(event.call.slice(outer.length));
    const isInside =
      kind === "instant" ? this.#open.has(call) : kind === "wait" && this.#open.size > 0;
    const depth = [...this.#open.keys()].filter(around).length + isInside;
    const row = {
      kind,
      call,
      depth,
      start: event,
      notes: [],
      end: null,
      from: this.clock,
      to: null,
      index: this.rows.length,
    };
    this.rows.push(row);
    if (kind !== "instant") this.#open.set(call, row);
    return row;
  }

  #note(row, event, name) {
    row.notes.push(event);
    if (name === "ToolDispatched") row.from = this.clock; // the wait for a person is not the tool's
  }

  #end(row, event) {
    [row.end, row.to] = [event, this.clock];
    this.#open.delete(row.call);
  }

  #count({ input_tokens, output_tokens, cost }) {
    const used = {
      calls: 1,
      input_tokens,
      output_tokens,
      dollars: cost ?? 0,
      unpriced: Number(cost === undefined),
    };
    for (const name in used) this.usage[name] += used[name];
  }
}

// How long a finished row took. A wait's is by the wall clock.
export function lengthOf(row) {
  if (!row.end) return null;
  return ["wait", "question"].includes(row.kind)
    ? Math.max(0, momentOf(row.end) - momentOf(row.start))
    : row.to - row.from;
}
