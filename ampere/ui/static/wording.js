// An event in a few words: a title, some text, and the tone to show them in.
import { brief, count } from "./kit/format.js";

const PREFIX = "ampere.";

// The name of one of Ampere's own events. An app's event has none, whatever it is called.
export const builtin = (event) =>
  event.type.startsWith(PREFIX) ? event.type.slice(PREFIX.length) : null;

export function denial({ permission, reason, detail }) {
  const needs = permission ? `needs ${permission}, which ` : "";
  return {
    missing: `${needs}is not granted`,
    revoked: `${needs}is revoked`,
    spark: `${needs}is ruled out by the spark ${detail}`,
    budget: `is over budget: ${detail}`,
    error: `is denied: ${detail}`,
  }[reason];
}

function reply({ text, calls }) {
  return [text, calls.length && `asks for ${calls.map((call) => call.name).join(", ")}`]
    .filter(Boolean)
    .join(" ");
}

export const answerIn = ({ status, value }) =>
  status === "answered"
    ? ({ true: "yes", false: "no" }[JSON.stringify(value)] ?? value)
    : status.replace("_", " ");

// What a hook did, from its last event.
export function verdict({ error, kind, abandoned, message, result, output, source }) {
  if (error !== undefined) {
    const did = abandoned ? "abandoned" : { Blocked: "blocks", TryAgain: "asks again" }[kind];
    return [did ?? "fails", error, kind === "TryAgain" ? "warn" : "bad"];
  }
  const given = output ?? (message && reply(message)) ?? result?.result;
  if (!(message || result) && output === undefined) return ["passes", "", "plain"];
  return [source || output !== undefined ? "changes it" : "answers", given ?? null, "accent"];
}

const WORDS = {
  RunStarted: (d) => [
    d.origin ? "forked" : "woken",
    d.origin ? `at ${d.origin.at}` : `by ${d.trigger.replace(PREFIX, "")}`,
    "accent",
  ],
  RunWaiting: (d) => ["waits", d.reason, "warn"],
  RunResumed: () => ["resumed", ""],
  RunRetried: (d) => ["retried", d.at ? `from ${d.at}` : "", "accent"],
  RunStopped: () => ["stopped", "it can be resumed"],
  WaitEnded: () => ["tries again", ""],
  PatchTaken: (d) => ["patched", d.name],
  RunCompleted: (d) => ["completed", d.joined ? `it joined run ${d.joined}` : "", "good"],
  MessageQueued: () => ["roused", "a message has come"],
  MessagesJoined: (d) => ["hears", d.messages.map(({ text }) => text).join(" / "), "accent"],
  HookCalled: (d) => [d.hook, d.name ?? ""],
  HookReturned(d) {
    const [did, text, tone] = verdict(d);
    return ["hook", text === "" ? did : `${did}: ${brief(text)}`, tone];
  },
  ModelCharged: ({ model, usage }) => [
    "charged",
    `${model}, ${count(usage.input_tokens + usage.output_tokens, "token")}`,
    "model",
  ],
  RunFailed: (d) => ["failed", d.reason, "bad"],
  RunCancelled: (d) => ["cancelled", d.reason],
  CancelRequested: (d) => ["asked to stop", d.reason],
  TextOutput: (d) => ["output", d.text, "good"],
  PhaseEntered: (_, event) => [event.phase, "", "phase"],
  PhaseExited: (d, event) => [event.phase, d.error ?? "", d.error ? "bad" : "phase"],
  Branched: (d) => ["parallel", `${d.branches} branches`],
  ValueRead: (d) => [`reads ${d.source}`, d.value],
  CallGivenUp: () => ["gives up", "the agent stopped waiting", "warn"],
  CallRefused: (d) => ["not made", d.error, "bad"],
  ModelCalled: (d) => [d.model, "", "model"],
  ModelReplied: (d) => ["thinks", reply(d.message), "model"],
  ModelFailed: (d) => [
    "model fails",
    d.partial ? `${d.partial} (incomplete: ${d.error})` : d.error,
    "bad",
  ],
  ModelRetried: (d) => ["retries", d.error, "warn"],
  ToolCalled: (d) => [d.name, d.arguments, "tool"],
  ToolFinished: (d) =>
    d.status === "ok"
      ? ["result", d.result, "tool"]
      : ["no result", `${d.status}: ${brief(d.result)}`, "bad"],
  PermissionDenied: (d) => ["gate", `${d.target} ${denial(d)}`, "bad"],
  QuestionAsked: (d) => ["asks", d.surface.title, "question"],
  QuestionClosed: (d) => [
    "hears",
    d.by ? `${brief(answerIn(d))}, by ${d.by}` : answerIn(d),
    "question",
  ],
  AgentAsked: (d) => [`asks ${d.agent}`, "", "accent"],
  AgentAnswered: (d) =>
    d.status === "completed"
      ? ["hears", d.data?.text ?? d.data ?? "", "accent"]
      : ["no answer", `${d.status}: ${d.reason}`, "bad"],
  AskedRunWoke: () => ["roused", "a run that it asked goes on"],
  TasksPlanned: (d) => ["plans", d.tasks.map((task) => task.id).join(", ")],
  TaskMoved: (d) => [
    `task ${d.task}`,
    d.status.replace("_", " "),
    d.status === "failed" ? "bad" : "plain",
  ],
  EscalationConsidered: (d) => [
    "confidence",
    `${d.confidence} is ${d.fired ? "below" : "not below"} ${d.threshold}`,
  ],
  KnowledgeRecalled: (d) => [
    "recalls",
    d.memories.map((memory) => memory.lesson).join(" · ") || "nothing",
    "memory",
  ],
  KnowledgeContradicted: (d) => [
    "disagrees",
    `${d.subject} is ${brief(d.present)}, but memory has ${brief(d.remembered)}`,
    "warn",
  ],
  KnowledgeStored: (d, { fork }) =>
    fork
      ? ["would learn", `(a fork stores nothing) ${d.lesson}`, "plain"]
      : ["learns", d.lesson, "memory"],
  OutcomeRecorded: (d) => ["outcome", d.succeeded ? "success" : "failure", "memory"],
  HistoryRecalled: (d) => [
    "recalls",
    `${count(d.size ?? d.messages.length, "message")} of history`,
    "memory",
  ],
  HistoryExtended: (d, { fork }) => [
    fork ? "would keep" : "keeps",
    `${fork ? "(a fork stores nothing) " : ""}${count(d.messages.length, "message")} of history`,
    fork ? "plain" : "memory",
  ],
  TimerSet: (d) => ["schedules", `${d.type} at ${d.due}`],
};

export function inWords(event, length) {
  const name = builtin(event);
  if (event.data === null)
    return {
      title: name === "PhaseEntered" ? event.phase : (name ?? event.type),
      text: "(erased)",
      tone: "plain",
    };
  const tone = name ? "plain" : event.call === "output" ? "good" : "accent";
  const [title, text, own = tone] = WORDS[name]?.(event.data, event) ?? [
    name ?? event.type,
    event.data,
  ];
  return { title, text: brief(text ?? null, length), tone: own };
}
