// What an app's page may import. docs/ui.md describes each name, and the rest may change.
export { barChart, lineChart } from "./kit/charts.js";
export { fill, h } from "./kit/dom.js";
export { keepDraft } from "./kit/drafts.js";
export { Feed } from "./kit/feed.js";
export { button, dialog, field, form, select } from "./kit/forms.js";
export { pager } from "./kit/paging.js";
export { badge, block, empty, facts, figures, runLink, table } from "./kit/widgets.js";
export * as format from "./kit/format.js";
