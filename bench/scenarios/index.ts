import { bigTables } from "./big-tables.js";
import { bulkEnqueue } from "./bulk-enqueue.js";
import { complete } from "./complete.js";
import { dashboard } from "./dashboard.js";
import { emptyJobs } from "./drain.js";
import { fifoHeld, fifoKeys } from "./fifo.js";
import { history } from "./history.js";
import { idle } from "./idle.js";
import { latency } from "./latency.js";
import { memory } from "./memory.js";
import { orderTransactions, slowCommits } from "./orders.js";
import { plainJobs } from "./plain-jobs.js";
import type { Scenario } from "./scenario.js";
import { slowHandlers } from "./slow-handlers.js";
import { snapshot } from "./snapshot.js";
import { steady } from "./steady.js";

/** In the order of the page and the chart. */
export const SCENARIOS: Scenario[] = [
  emptyJobs,
  snapshot,
  slowHandlers,
  bulkEnqueue,
  orderTransactions,
  slowCommits,
  latency,
  complete,
  fifoKeys,
  fifoHeld,
  plainJobs,
  bigTables,
  memory,
  steady,
  history,
  dashboard,
  idle,
];
