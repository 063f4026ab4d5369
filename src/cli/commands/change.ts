import type { Command } from "commander";
import { counted, number } from "../../admin/format.js";
import type { Action, Plan } from "../../admin/index.js";
import { type App, openApp } from "../app.js";
import { CliError, INTERRUPTED, misuse } from "../errors.js";
import { type FilterFlags, readFilter, withFilter } from "../filter.js";
import { jobIds } from "../input.js";
import { canAsk, confirm, note, onSignal, progress } from "../terminal.js";

interface Flags extends FilterFlags {
  all?: true;
  yes?: true;
  dryRun?: true;
}

interface Verb {
  action: Action;
  done: string;
  /** Why a job may be left as it is. */
  rule: string;
}

const RETRY: Verb = {
  action: "retry",
  done: "Retried",
  rule: "Only a failed or cancelled job can be retried, and only while its unique key is free.",
};
const CANCEL: Verb = {
  action: "cancel",
  done: "Cancelled",
  rule: "Only an unfinished job can be cancelled.",
};
const DELETE: Verb = {
  action: "delete",
  done: "Deleted",
  rule: "A job is kept while another depends on it, or while it holds a key.",
};

export function addChanges(program: Command): void {
  const add = (name: string, description: string): Command =>
    withFilter(program.command(name).description(description))
      .option("-y, --yes", "do not ask first")
      .option("--dry-run", "only count the jobs");

  const byIdOrFilter = (verb: Verb, description: string): Command =>
    add(verb.action, description)
      .argument("[ids...]", "the jobs' ids", jobIds)
      .option("--all", `${verb.action} every job that allows it`)
      .action(async (ids: number[], flags: Flags, command: Command) => {
        const { all, yes, dryRun, ...filters } = flags;
        const narrowed = ids.length > 0 || Object.keys(filters).length > 0;
        if (!all && !narrowed)
          throw misuse("Say which jobs: ids, a filter such as --name, or --all.");
        if (all && narrowed) throw misuse("--all means every job. Leave it out to pick some.");
        await change(await openApp(command), verb, flags, [...new Set(ids)]);
      });

  byIdOrFilter(RETRY, "give failed and cancelled jobs fresh attempts");
  byIdOrFilter(CANCEL, "cancel unfinished jobs, running ones too");
  add("prune", "delete finished jobs that are --older-than a duration").action(
    async (flags: Flags, command: Command) => {
      if (flags.olderThan === undefined) throw misuse('Say how old, such as --older-than "30d".');
      await change(await openApp(command), DELETE, flags, []);
    },
  );
}

async function change(app: App, verb: Verb, flags: Flags, ids: number[]): Promise<void> {
  const filter = { ...(await readFilter(app, flags)), ...(ids.length > 0 && { ids }) };
  const plan = await app.admin.plan(verb.action, flags.all ? "all" : filter);
  const matched = plan.count;
  if (flags.dryRun) {
    return app.answer({ matched, changed: 0 }, () => [
      `This would ${verb.action} ${counted(matched)}.`,
    ]);
  }
  if (matched > 0 && ids.length !== 1 && !flags.yes) await askFirst(verb, matched);

  const stop = new AbortController();
  const changed = matched > 0 ? await run(plan, verb, stop) : 0;
  app.answer({ matched, changed }, () => [`${verb.done} ${counted(changed)}.`]);

  if (stop.signal.aborted && changed < matched) {
    throw new CliError("Interrupted. The other jobs are as they were.", INTERRUPTED);
  }
  const [only] = ids;
  if (only !== undefined && changed < ids.length) {
    const job = ids.length === 1 && (await app.admin.get(only));
    if (job === undefined) throw new CliError(`There is no job ${only}.`);
    const left = `${ids.length - changed} of the ${ids.length} ids did not match.`;
    throw new CliError(`${job ? `Job ${only} is ${job.status}.` : left} ${verb.rule}`);
  }
  if (changed < matched) note(`${counted(matched - changed)} did not change. ${verb.rule}`);
}

async function askFirst({ action }: Verb, count: number): Promise<void> {
  const what = `${action} ${counted(count)}`;
  if (!canAsk()) throw misuse(`This would ${what}. With no terminal to ask in, it needs --yes.`);
  const warning = action === "delete" ? ", with no way back" : "";
  if (await confirm(`This will ${what}${warning}. Go on?`)) return;
  throw new CliError("Nothing was changed.");
}

function run(plan: Plan, verb: Verb, stop: AbortController): Promise<number> {
  const { show, clear } = progress();
  // The first signal lets the batch under way finish, so that the count is true.
  onSignal(() => {
    if (stop.signal.aborted) process.exit(INTERRUPTED);
    stop.abort();
    clear();
    note("Stopping after this batch.");
  });
  const onProgress = (changed: number): void =>
    show(`${verb.done} ${number(changed)} of ${counted(plan.count)}…`);
  return plan.run({ onProgress, signal: stop.signal }).finally(clear);
}
