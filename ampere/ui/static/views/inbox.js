// The questions that wait for a person.
import { fill, h } from "../kit/dom.js";
import { count } from "../kit/format.js";
import { empty } from "../kit/widgets.js";
import { questionList } from "../questions.js";

const NEWS = [
  "QuestionAsked",
  "QuestionClosed",
  "QuestionAnswered",
  "QuestionDismissed",
  "QuestionTimedOut",
  "QuestionSuperseded",
  "CancelRequested",
];
const AT_ONCE = 50;

export default function (view) {
  const [cards, after] = [h(".stack"), h(".stack")];
  const show = questionList(view, cards, { keepClosed: true });
  view.root.classList.add("narrow");
  fill(view.root, h("header", h("h1", "Inbox")), cards, after);
  view.keepFresh(after, NEWS, async () => {
    const { questions } = await view.get("inbox");
    show(questions.slice(0, AT_ONCE));
    if (questions.length > AT_ONCE)
      return h(
        "p.muted",
        `And ${count(questions.length - AT_ONCE, "more question")}, as you answer these.`,
      );
    return (
      questions.length === 0 &&
      empty(
        "Nothing waits for you",
        "A tool that needs approval, or an agent's own question, appears here. An answered run goes on in the process that executes its agent.",
      )
    );
  });
}
