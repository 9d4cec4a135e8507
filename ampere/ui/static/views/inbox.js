// The questions that wait for a person.
import { fill, h } from "../kit/dom.js";
import { unfolding } from "../kit/paging.js";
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
  const show = questionList(view, cards);
  view.root.classList.add("narrow");
  fill(view.root, h("header", h("h1", "Inbox")), cards, after);
  const refresh = view.keepFresh(after, NEWS, async () => {
    const rest = (total) => unfolding(view, refresh, "shown", total, AT_ONCE);
    const { questions, count } = await view.get("inbox", {
      limit: Number(view.query.shown) || AT_ONCE,
    });
    show(questions);
    if (count > 0) return rest(count)[1];
    return empty(
      "Nothing waits for you",
      "A tool that needs approval, or an agent's own question, appears here. An answered run goes on in the process that executes its agent.",
    );
  });
}
