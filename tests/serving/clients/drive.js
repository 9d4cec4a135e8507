// Drives a protocol's own client. It reads a JSON command a line, and prints the client's state.
import { createInterface } from "node:readline";

const [protocol, url, token, thread] = process.argv.slice(2);
const headers = { Authorization: `Bearer ${token}` };
const print = (value) => console.log(JSON.stringify(value));

let watched = null;
function noticeText(messages) {
  if (!watched || !JSON.stringify(messages).includes(watched)) return;
  watched = null;
  print({ seen: true });
}

async function agUi() {
  const { HttpAgent } = await import("@ag-ui/client");
  const agent = new HttpAgent({ url, headers, threadId: thread });
  return async ({ say, result, ...parameters }) => {
    const id = crypto.randomUUID();
    if (say) agent.addMessage({ id, role: "user", content: say });
    if (result) agent.addMessage({ id, role: "tool", content: "", ...result });
    const state = {};
    const subscriber = {
      onMessagesChanged: ({ messages }) => noticeText(messages),
      onEvent({ event }) {
        state.last = event;
      },
    };
    await agent.runAgent(parameters, subscriber).catch((error) => {
      state.error = error.message;
    });
    return { ...state, messages: agent.messages };
  };
}

async function aiSdk() {
  const ai = await import("ai");
  const state = {
    status: "ready",
    messages: [],
    pushMessage(message) {
      this.messages = [...this.messages, structuredClone(message)];
    },
    popMessage() {
      this.messages = this.messages.slice(0, -1);
    },
    replaceMessage(index, message) {
      this.messages = this.messages.with(index, structuredClone(message));
      noticeText(message);
    },
    snapshot: (value) => structuredClone(value),
  };
  const transport = new ai.DefaultChatTransport({ api: url, headers });
  const chat = new (class extends ai.AbstractChat {})({ id: thread, state, transport });
  return async ({ say, approval, output, reconnect, regenerate }) => {
    if (approval) await chat.addToolApprovalResponse(approval);
    if (output) await chat.addToolOutput(output);
    // What `sendAutomaticallyWhen` is usually given.
    const isReady =
      ai.lastAssistantMessageIsCompleteWithApprovalResponses(chat) ||
      ai.lastAssistantMessageIsCompleteWithToolCalls(chat);
    if (say) await chat.sendMessage({ text: say });
    else if (reconnect) await chat.resumeStream();
    else if (regenerate) await chat.regenerate();
    else if (isReady) await chat.sendMessage();
    return { messages: chat.messages, error: chat.error?.message };
  };
}

console.error = () => {};
process.on("unhandledRejection", () => {}); // a client's reader of a connection that was cut
const act = await (protocol === "ag-ui" ? agUi() : aiSdk());
for await (const line of createInterface({ input: process.stdin })) {
  const { watch, ...command } = JSON.parse(line);
  watched = watch;
  print(await act(command));
}
