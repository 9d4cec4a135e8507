// One run: its waterfall beside the chosen row, kept up with the log.
import { feedbackControl } from "../feedback.js";
import { search } from "../kit/api.js";
import { eachFrame, fill, h } from "../kit/dom.js";
import * as format from "../kit/format.js";
import { button } from "../kit/forms.js";
import { badge, empty, figures } from "../kit/widgets.js";
import { questionList } from "../questions.js";
import { builtin } from "../wording.js";
import { detail } from "./detail.js";
import { overview } from "./overview.js";
import { canForkAt, cancel, fork, retry } from "./steering.js";
import { Stepper } from "./stepper.js";
import { Timeline } from "./timeline.js";
import { Waterfall } from "./waterfall.js";

const TICK_MS = 100;
const IN_OVERVIEW =
  /^(Run|Model|PermissionDenied|KnowledgeRecalled|TextOutput|TasksPlanned|Question)/;

export default async function (view) {
  const run = await read(view);
  const page = new RunPage(view, run);
  view.follow(
    { run: run.id, after: run.events.at(-1).position },
    (event) => page.add(event),
    (piece) => page.type(piece),
  );
}

// A run that was just asked for begins when a process takes its agent up.
async function read(view) {
  for (;;) {
    try {
      const found = await view.get(`runs/${view.path[0]}/events`, { clip: true });
      view.remember({ new: null });
      return found;
    } catch (error) {
      if (error.status !== 404 || !view.query.new) throw error;
      fill(
        view.root,
        empty(
          "The event is published",
          "Its run begins as soon as a process executes the agent. If none does, start one:",
          "ampere ui APP --model MODEL",
        ),
      );
      await new Promise((resume) => setTimeout(resume, 3 * TICK_MS));
    }
  }
}

function folded(events) {
  const timeline = new Timeline();
  for (const event of events) timeline.add(event);
  return timeline;
}

class RunPage {
  texts = new Map();
  relatives = null;
  unattended = false; // it is running, but its process is gone
  team = null;
  notice = h("p.card.toned.warn", { hidden: true });
  version = 0; // of what the overview shows
  header = h("header");
  totals = h("div");
  panel = h(".card.detail.stack");
  waterfall = new Waterfall((row) => this.choose(row));
  stepper = new Stepper((step) => this.stepTo(step));
  drawSoon = eachFrame(() => this.draw({ keepUp: this.chosen.index === 0 && !this.step }));

  constructor(view, { trigger, inherited, events: [first, ...own] }) {
    Object.assign(this, { view, trigger, first });
    this.whole = folded([
      first,
      ...inherited.map((event) => ({ ...event, inherited: true })),
      ...own,
    ]);
    const questions = h(".stack");
    this.showQuestions = questionList(view, questions);
    const steps = h(".card.flush", this.waterfall.elements, this.stepper.element);
    fill(
      view.root,
      this.header,
      this.totals,
      h(".panes", steps, h(".side", this.notice, questions, this.panel)),
    ).classList.add("run");
    document.title = `${first.agent} ${first.run.slice(0, 8)} · Ampere`;
    view.keys = {
      j: () => this.waterfall.move(1),
      k: () => this.waterfall.move(-1),
      "[": () => this.stepper.move(-1),
      "]": () => this.stepper.move(1),
      f: () => this.forkHere(),
      Escape: () => this.choose(this.timeline.rows[0]),
    };
    this.openAt(view.query);
    this.readQuestions();
    this.readRelatives();
    view.poll(() => this.whole.status === "running" && this.drawSoon(), TICK_MS);
    view.poll(() => this.readRelatives());
    addEventListener("ampere-online", () => this.readAgain(), { signal: view.signal });
  }

  readAgain() {
    this.panel.facts = this.header.facts = null;
    this.readQuestions();
    this.drawSoon();
  }

  openAt({ step, event, call }) {
    this.rewind(step >= 1 ? Math.min(Math.floor(step), this.whole.events.length) : null);
    const { events, touched, rows } = this.timeline;
    this.chosen =
      touched[events.findIndex(({ position }) => position === Number(event))] ??
      rows.findLast((row) => row.call === call && row.kind !== "instant") ??
      rows.find((row) => row.call === call) ??
      (this.step ? touched.at(-1) : rows[0]);
    this.draw({ keepUp: false });
    this.waterfall.reveal(this.chosen);
  }

  rewind(step) {
    this.step = step;
    this.timeline = step ? folded(this.whole.events.slice(0, step)) : this.whole;
  }

  stepTo(step) {
    this.rewind(step);
    this.choose(step ? this.timeline.touched.at(-1) : this.timeline.rows[0]);
  }

  choose(row) {
    this.chosen = row;
    this.draw({ keepUp: false });
    this.waterfall.reveal(row);
    // Browsers refuse an address that changes hundreds of times, as it would under a held key.
    clearTimeout(this.remembering);
    const event = row.index || this.step ? row.start.position : null;
    this.remembering = setTimeout(
      () => this.view.remember({ step: this.step, event, call: null }),
      TICK_MS,
    );
  }

  forkHere() {
    if (!this.whole.erased)
      fork(this.view, this.first, canForkAt(this.chosen) ? this.chosen : null);
  }

  add(event) {
    const name = builtin(event) ?? "";
    this.whole.add(event);
    this.unattended = false;
    if (name === "ModelRetried" || name === "ModelFailed" || name === "ModelReplied")
      this.texts.delete(event.call);
    if (IN_OVERVIEW.test(name)) this.version += 1;
    if (/^(Question|Cancel|RunWaiting|RunRetried)/.test(name) || this.whole.ended)
      this.readQuestions();
    if (this.whole.ended || this.whole.woken) setTimeout(() => this.readRelatives(), TICK_MS);
    this.drawSoon();
  }

  type({ call, text }) {
    this.texts.set(call, text);
    this.drawSoon();
  }

  // While the server is away the shell says so, and these are read again afterwards.

  async readQuestions() {
    const asking = (this.asking = this.view
      .get("inbox", { run: this.first.run })
      .catch(() => null));
    const found = await asking;
    if (found && asking === this.asking) this.showQuestions(found.questions);
  }

  async readExecutor() {
    const { status, events, woken } = this.whole;
    const count = events.length;
    if (status !== "running" && !woken) return;
    const found = await this.view.get(`runs/${this.first.run}/executor`).catch(() => null);
    this.unattended = found?.present === false && count === events.length;
    this.drawSoon();
  }

  // Once more after it has ended, and then no more.
  async readTeam() {
    const { ended, rows } = this.whole;
    if ((ended && this.team?.isFinal) || !rows.some((row) => row.kind === "agent")) return;
    const found = await this.view.get(`runs/${this.first.run}/team`).catch(() => null);
    if (found) this.team = { cost: format.cost(format.teamTotal(found.team)), isFinal: ended };
    this.drawSoon();
  }

  async readRelatives() {
    this.readExecutor();
    this.readTeam();
    const list = (filter) => this.view.get("runs", { [filter]: this.first.run, limit: 10 });
    const [woken, forks] = await Promise.all([list("caused_by"), list("fork_of")]).catch(() => []);
    const standing = JSON.stringify([woken?.runs, forks?.runs]);
    if (!woken || standing === this.standing) return;
    Object.assign(this, { standing, relatives: { woken, forks }, version: this.version + 1 });
    this.drawSoon();
  }

  draw({ keepUp }) {
    const { whole, timeline, chosen, step, texts } = this;
    const isWorking = whole.status === "running" && !this.unattended;
    const span = whole.clock + (isWorking ? Math.max(0, Date.now() - whole.lastMoment) : 0);
    const now = step ? timeline.clock : span;
    this.notice.hidden = !this.unattended;
    this.ifChanged(this.notice, [whole.woken], () => [
      whole.woken ? `${whole.woken}, but no` : "No",
      " process is executing this run. To carry it on: ",
      h("code", "ampere resume APP"),
    ]);
    this.waterfall.show({ timeline, chosen, texts, span, now }, { keepUp });
    this.stepper.show(step, whole.events.length);
    this.ifChanged(this.header, [timeline.shownStatus, whole.ended, whole.canRetry], () =>
      this.heading(),
    );
    this.ifChanged(
      this.totals,
      [timeline.events.length, Math.floor(now / 1000), this.team?.cost],
      () => this.figures(now),
    );
    const state = { ...this, stepped: step && timeline.events.at(-1) };
    this.ifChanged(
      this.panel,
      [chosen, chosen.end, chosen.notes.length, chosen.index ? whole.canRetry : this.version],
      () =>
        chosen.index
          ? detail(
              this.view,
              chosen,
              state,
              canForkAt(chosen) &&
                !whole.erased && [
                  whole.canRetry &&
                    button(
                      "Retry from here",
                      () => retry(this.view, this.first, chosen.call),
                      "small",
                    ),
                  button("Fork from here", () => this.forkHere(), "small"),
                ],
            )
          : overview(this.view, state),
    );
    for (const typed of step ? [] : this.panel.querySelectorAll("[data-typed]"))
      fill(typed, texts.get(typed.dataset.typed));
  }

  // Drawing afresh would lose what is selected, unfolded or about to be clicked.
  ifChanged(element, facts, draw) {
    if (element.facts?.every((fact, index) => fact === facts[index])) return;
    element.facts = facts;
    fill(element, draw());
  }

  heading() {
    const { view, first } = this;
    const actions = h(
      ".actions",
      this.whole.ended && !this.whole.erased && feedbackControl(view, first.run),
      this.whole.canRetry &&
        button("Retry", () => retry(view, first, this.whole.divergedAt), "primary"),
      !this.whole.erased && button("Fork", () => fork(view, first, null)),
      !this.whole.ended && button("Cancel", () => cancel(view, first)),
    );
    return [
      h("h1", first.agent),
      badge(this.timeline.shownStatus),
      first.fork && badge("fork", "plain"),
      h("span.id.muted", first.run),
      actions,
    ];
  }

  figures(working) {
    const { usage, rows, erased } = this.timeline;
    const { key, tenant, time, fork } = this.first;
    const own = (kind) =>
      format.number(rows.filter((row) => row.kind === kind && !row.start.inherited).length);
    return figures({
      Started: format.time(time),
      [fork ? "Working, with what it inherited" : "Working"]: format.duration(working),
      "Model calls": own("model"),
      "Tool calls": own("tool"),
      Tokens: erased ? "erased" : format.tokens(usage),
      "Input from the cache": usage.cached_tokens > 0 && format.cached(usage),
      [own("agent") === "0" ? "Cost" : "Cost, without its team"]: erased
        ? "erased"
        : format.cost(usage),
      "Cost, with its team": !erased && !this.step && this.team?.cost,
      Tenant: tenant && h("a", { href: `#/runs${search({ tenant })}` }, format.brief(tenant, 40)),
      Key: key && h("a", { href: `#/runs${search({ key, tenant })}` }, format.brief(key, 40)),
    });
  }
}
