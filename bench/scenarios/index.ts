import { bigTables } from "./big-tables.js";
import { bulkEnqueue } from "./bulk-enqueue.js";
import { chain } from "./chain.js";
import { batchEach, batchOne, complete } from "./complete.js";
import { dashboard } from "./dashboard.js";
import { delayChain, delayComplete, delaySteps } from "./delay.js";
import { emptyJobs, emptyJobsOnNode24 } from "./drain.js";
import { entity } from "./entity.js";
import { fifoHeld, fifoKeys } from "./fifo.js";
import { history } from "./history.js";
import { idle } from "./idle.js";
import { latency } from "./latency.js";
import { limits, tenants } from "./limits.js";
import { memory } from "./memory.js";
import { messages } from "./messages.js";
import { orderTransactions, slowCommits } from "./orders.js";
import { plainJobs } from "./plain-jobs.js";
import { processes } from "./processes.js";
import { progress } from "./progress.js";
import type { Scenario } from "./scenario.js";
import { slowHandlers } from "./slow-handlers.js";
import { snapshot } from "./snapshot.js";
import { steady } from "./steady.js";
import { longWorkflow, steps, stepWal } from "./steps.js";
import { streams } from "./streams.js";
import { trace } from "./trace.js";
import { unique } from "./unique.js";
import { waits } from "./waits.js";

/** In the order of the page and the chart. */
export const SCENARIOS: Scenario[] = [
  complete,
  batchEach,
  batchOne,
  steps,
  waits,
  longWorkflow,
  progress,
  limits,
  tenants,
  chain,
  delayComplete,
  delaySteps,
  delayChain,
  emptyJobs,
  emptyJobsOnNode24,
  snapshot,
  slowHandlers,
  bulkEnqueue,
  unique,
  orderTransactions,
  slowCommits,
  latency,
  fifoKeys,
  fifoHeld,
  stepWal,
  messages,
  streams,
  entity,
  processes,
  plainJobs,
  bigTables,
  memory,
  steady,
  history,
  dashboard,
  trace,
  idle,
];
