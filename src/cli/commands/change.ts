// The commands that change jobs: retry, run-now, wake, cancel and prune. Each counts the jobs
// first, and asks before it changes more than a single job that was given by id.

import type { Command } from "commander";
import { addTo } from "../../admin/changes/select-jobs.js";
import { DONE, explainLeft } from "../../admin/diagnosis/explain.js";
import { counted, number } from "../../admin/format.js";
import type { Action, Plan } from "../../admin/index.js";
import { type App, openApp } from "../app.js";
import { CliError, INTERRUPTED, misuse, noSuchJob } from "../errors.js";
import { jobIds } from "../input/arguments.js";
import { type FilterFlags, readFilter, withFilter } from "../input/filter.js";
import { whyItWaits } from "../output/mentions.js";
import { canAsk, confirm, note, onSignal, progress } from "../output/terminal.js";

interface Flags extends FilterFlags {
  all?: true;
  yes?: true;
  dryRun?: true;
  from?: string;
}

/** As in "This will retry 3 jobs". */
const VERBS: Record<Action, string> = {
  retry: "retry",
  runNow: "bring forward",
  wake: "wake",
  cancel: "cancel",
  delete: "delete",
};

export function addChanges(program: Command): void {
  const add = (name: string, description: string): Command =>
    withFilter(program.command(name).description(description))
      .option("-y, --yes", "do not ask first")
      .option("--dry-run", "only count the jobs");

  const byIdOrFilter = (name: string, action: Action, description: string): Command =>
    add(name, description)
      .argument("[ids...]", "the jobs' ids", jobIds)
      .option("--all", `${VERBS[action]} every job that allows it`)
      .action(async (ids: number[], flags: Flags, command: Command) => {
        const { all, yes, dryRun, from, ...filters } = flags;
        const narrowed = ids.length > 0 || Object.keys(filters).length > 0;
        if (!all && !narrowed)
          throw misuse("Say which jobs: ids, a filter such as --name, or --all.");
        if (all && narrowed) throw misuse("--all means every job. Leave it out to pick some.");
        await change(await openApp(command), action, flags, [...new Set(ids)]);
      });

  byIdOrFilter("retry", "retry", "give failed and cancelled jobs fresh attempts").option(
    "--from <step>",
    "forget this step and all after it",
  );
  byIdOrFilter("run-now", "runNow", "end a delay, a backoff or a snooze");
  byIdOrFilter("wake", "wake", "end the sleep that a job is in");
  byIdOrFilter("cancel", "cancel", "cancel unfinished jobs, running ones too");
  add("prune", "delete finished jobs that are --older-than a duration").action(
    async (flags: Flags, command: Command) => {
      if (flags.olderThan === undefined) throw misuse('Say how old, such as --older-than "30d".');
      await change(await openApp(command), "delete", flags, []);
    },
  );
}

async function change(app: App, action: Action, flags: Flags, ids: number[]): Promise<void> {
  const filter = { ...(await readFilter(app, flags)), ...(ids.length > 0 && { ids }) };
  const { from } = flags;
  const which = flags.all ? "all" : filter;
  const plan = await (action === "retry"
    ? app.admin.plan(action, which, { from })
    : app.admin.plan(action, which));
  const { count: matched, children } = plan;
  const along = children > 0 ? ` and ${counted(children, "child job")}` : "";
  const start = from === undefined ? "" : ` from the step ${JSON.stringify(from)}`;
  const what = `${VERBS[action]} ${counted(matched)}${start}${along}`;
  if (flags.dryRun) {
    const data = { matched, changed: 0, children, left: plan.left };
    return app.answer(data, () => [`This would ${what}.`, explainLeft(plan.left) ?? []].flat());
  }
  if (matched > 0 && (ids.length !== 1 || children > 0) && !flags.yes) await askFirst(action, what);

  const stop = new AbortController();
  if (matched > 0) await run(plan, action, stop);
  const { changed, left, remaining } = plan.report();
  addTo(left, plan.left);
  app.answer({ matched, changed, children, left }, () => [
    `${DONE[action]} ${counted(changed)}${changed > 0 && children > 0 ? ", with their children" : ""}.`,
  ]);

  if (remaining > 0)
    throw new CliError("Interrupted. The other jobs are as they were.", INTERRUPTED);
  const why = explainLeft(left);
  if (why === undefined) return;
  const [only] = ids;
  if (only === undefined) return note(why);
  const job = ids.length === 1 && (await app.admin.trace(only));
  if (job === undefined) throw noSuchJob(only);
  if (!job) throw new CliError(why);
  throw new CliError([`Job ${only} is ${job.status}.`, ...whyItWaits(job), why].join(" "));
}

async function askFirst(action: Action, what: string): Promise<void> {
  if (!canAsk()) throw misuse(`This would ${what}. With no terminal to ask in, it needs --yes.`);
  const warning = action === "delete" ? ", with no way back" : "";
  if (await confirm(`This will ${what}${warning}. Go on?`)) return;
  throw new CliError("Nothing was changed.");
}

function run(plan: Plan, action: Action, stop: AbortController): Promise<number> {
  const { show, clear } = progress();
  // The first signal lets the current batch finish, so that the reported count is right.
  onSignal(() => {
    if (stop.signal.aborted) process.exit(INTERRUPTED);
    stop.abort();
    clear();
    note("Stopping after this batch.");
  });
  const onProgress = (changed: number): void =>
    show(`${DONE[action]} ${number(changed)} of ${counted(plan.count)}…`);
  return plan.run({ onProgress, signal: stop.signal }).finally(clear);
}
