// Folds a run's events into rows. Folding only the first so many shows the run as it stood then.
import { builtin } from "../wording.js";

const KINDS = {
  PhaseEntered: "phase",
  ModelCalled: "model",
  ToolCalled: "tool",
  QuestionAsked: "question",
  AgentAsked: "agent",
  HookCalled: "hook",
  RunWaiting: "wait",
};
const ENDS = new Set([
  "PhaseExited",
  "ModelReplied",
  "ModelFailed",
  "ToolFinished",
  "QuestionClosed",
  "AgentAnswered",
  "HookReturned",
]);
const NOTES = new Set([
  "ModelRetried",
  "ToolDispatched",
  "QuestionAnswered",
  "QuestionDismissed",
  "QuestionTimedOut",
  "QuestionSuperseded",
]);
const STATUSES = {
  RunWaiting: "waiting",
  RunResumed: "running",
  RunRetried: "running",
  RunCompleted: "completed",
  RunFailed: "failed",
  RunCancelled: "cancelled",
};
// What reaches a run from outside, and ends its wait, with how to say so.
const CONTROLS = {
  QuestionAnswered: "It is answered",
  QuestionDismissed: "Its question is dismissed",
  QuestionTimedOut: "Its question has timed out",
  QuestionSuperseded: "Its question is superseded",
  CancelRequested: "It is asked to stop",
  MessageQueued: "A message has come",
  AskedRunWoke: "A run that it asked goes on",
  WaitEnded: "Its wait is over",
};
const WAIT = Symbol("the call id of a wait");

// In milliseconds, with the microseconds that Date drops.
const momentOf = (event) =>
  Date.parse(event.time) + Number(event.time.match(/\.\d{3}(\d{3})/)?.[1] ?? 0) / 1000;

export class Timeline {
  rows = [];
  events = [];
  touched = []; // the row of each event
  status = "running";
  usage = {
    calls: 0,
    input_tokens: 0,
    cached_tokens: 0,
    output_tokens: 0,
    dollars: 0,
    unpriced: 0,
  };
  output = null;
  erased = false;
  // Working time, without waits for a person or a process, beside which all else is a sliver.
  clock = 0;
  lastMoment = null;
  #open = new Map();
  #controls = [];

  add(event) {
    const name = builtin(event);
    this.#tick(event, name);
    if (name === "RunResumed" && this.status === "running") this.#loseTrack();
    if (name === "RunRetried" && this.#open.has(WAIT)) this.#end(this.#open.get(WAIT), event);
    const open = this.#open.get(name === "RunResumed" ? WAIT : event.call);
    let row = open;
    if (open && (ENDS.has(name) || name === "RunResumed")) this.#end(open, event);
    else if (open && NOTES.has(name)) this.#note(open, event, name);
    else row = this.#begin(event, name);
    if (CONTROLS[name]) this.#controls.push(CONTROLS[name]);
    this.events.push(event);
    this.touched.push(row);
    this.status = STATUSES[name] ?? this.status;
    if (event.call === "output") this.output = event;
    if (name?.startsWith("Model") && event.data?.model && event.data.usage && !event.inherited)
      this.#count(event.data.usage);
    this.erased ||= event.data === null && name !== null;
    if (this.ended && this.#open.has(WAIT)) this.#end(this.#open.get(WAIT), event);
  }

  // Why it need wait no longer, though no process has taken it up yet.
  get woken() {
    const seen = this.#open.get(WAIT)?.start.data?.controls;
    return this.status === "waiting" && this.#controls.length > seen && this.#controls.at(-1);
  }

  get shownStatus() {
    return this.events.length === 1 ? "queued" : this.woken ? "running" : this.status;
  }

  get ended() {
    return !["running", "waiting"].includes(this.status);
  }

  get canRetry() {
    const [first] = this.events;
    const waitsFor = this.status === "waiting" && this.#open.get(WAIT)?.start.data?.waits_for;
    return !this.erased && !first.fork && (this.status === "failed" || waitsFor === "code");
  }

  // Where the code stopped fitting the record, if it has.
  get divergedAt() {
    return this.#open.get(WAIT)?.start.data?.diverged_at;
  }

  get open() {
    return [...this.#open.values()];
  }

  #tick(event, name) {
    const [moment, previous] = [momentOf(event), this.events.at(-1)];
    const wasAway =
      !previous || this.status !== "running" || name === "RunResumed" || name === "QuestionClosed";
    if (!wasAway && previous.inherited === event.inherited)
      this.clock += Math.max(0, moment - this.lastMoment);
    this.lastMoment = moment;
  }

  // Its process died, and the log cannot say when.
  #loseTrack() {
    for (const row of this.open) row.untimed ||= row.kind !== "phase";
  }

  #begin(event, name) {
    const kind = KINDS[name] ?? "instant";
    const call = kind === "wait" ? WAIT : event.call;
    const parent = this.#around(event.call);
    const depth = parent ? parent.depth + 1 : 0;
    const untimed = Boolean(event.data?.held);
    const row = {
      kind,
      call,
      parent,
      depth,
      start: event,
      notes: [],
      end: null,
      from: this.clock,
      to: null,
      untimed,
    };
    // Under its parent, though other branches may have begun since.
    let index = this.rows.length;
    while (parent && !isWithin(this.rows[index - 1], parent)) index -= 1;
    this.rows.splice(index, 0, row);
    for (; index < this.rows.length; index++) this.rows[index].index = index;
    if (kind !== "instant") this.#open.set(call, row);
    return row;
  }

  // The innermost open row at or around a call. What has no call belongs to the open phase.
  #around(call) {
    if (!call) return this.open.find((row) => row.kind === "phase");
    while (call && !this.#open.has(call)) call = call.replace(/[.-]?[^.-]*$/, "");
    return this.#open.get(call);
  }

  #note(row, event, name) {
    row.notes.push(event);
    // The wait for a person is not the tool's.
    if (name === "ToolDispatched") Object.assign(row, { from: this.clock, untimed: false });
  }

  #end(row, event) {
    [row.end, row.to] = [event, this.clock];
    this.#open.delete(row.call);
  }

  #count({ input_tokens, cached_tokens = 0, output_tokens, cost }) {
    const used = {
      calls: 1,
      input_tokens,
      cached_tokens,
      output_tokens,
      dollars: cost ?? 0,
      unpriced: Number(cost === undefined),
    };
    for (const name in used) this.usage[name] += used[name];
  }
}

const isWithin = (row, outer) =>
  row === outer || Boolean(row.parent && isWithin(row.parent, outer));

// How long a finished row took. A wait's is by the wall clock.
export function lengthOf(row) {
  if (!row.end || row.untimed) return null;
  return ["wait", "question"].includes(row.kind)
    ? Math.max(0, momentOf(row.end) - momentOf(row.start))
    : row.to - row.from;
}
