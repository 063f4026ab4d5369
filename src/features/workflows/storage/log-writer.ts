import { BATCH_CHARACTERS } from "../../../worker/claiming/prefetch.js";
import type { FencedWrite } from "../../../worker/hooks.js";
import type { WorkflowRun } from "../../../worker/running/run-controls.js";
import type { Entry, Log } from "../engine/log.js";
import { type LogWrite, storeLog, writeLogs } from "./log-table.js";
import { persist } from "./persist.js";

interface Workflow {
  readonly running: WorkflowRun;
  readonly log: Log;
  readonly lifecycle: { readonly isOver: boolean };
}

/**
 * Stores one job's changed entries, one write at a time. `save` notes an entry, and `flush` writes. All that is
 * saved during a write goes into the next one.
 */
export class LogWriter {
  /** True once a step has completed in this workflow. */
  hasProgressed = false;
  /** True once a write of any entry has begun. */
  hasWritten = false;

  readonly #workflow: Workflow;
  /** The entries to write, each with the id of the message that it has received, if any. */
  readonly #unsaved = new Map<Entry, number | undefined>();
  readonly #savedOnce = new Set<Entry>();
  #writing: Promise<void> | undefined;
  #next: Promise<void> | undefined;
  #hasRows: boolean;

  constructor(workflow: Workflow) {
    this.#workflow = workflow;
    this.#hasRows = workflow.log.entries.length > 0;
  }

  get hasUnsaved(): boolean {
    return this.#unsaved.size > 0 || this.#writing !== undefined;
  }

  isUnsaved(entry: Entry): boolean {
    return this.#unsaved.has(entry);
  }

  /** Has the next write store this entry as it is by then. */
  save(entry: Entry, takes?: number): void {
    this.#unsaved.set(entry, takes ?? this.#unsaved.get(entry));
  }

  /** The same for a failure of this run, unless this method has saved it before. */
  saveOnce(entry: Entry): void {
    if (entry.finishedAt === undefined || this.#savedOnce.has(entry)) return;
    this.#savedOnce.add(entry);
    this.save(entry);
  }

  /** Resolves once all that has been saved so far is stored. */
  flush(): Promise<void> {
    // If the job's transaction has the only connection, it may be waiting for this write, which therefore cannot
    // queue behind another. That transaction may also roll back, so the entries stay unsaved.
    if (this.#workflow.running.exclusiveTx)
      return this.#store(this.#writeOf(new Map(this.#unsaved)));
    if (this.#writing) {
      if (this.#unsaved.size === 0) return this.#writing;
      this.#next ??= this.#writing.then(() => {
        this.#next = undefined;
        return this.flush();
      });
      return this.#next;
    }
    return this.#unsaved.size === 0 ? Promise.resolve() : this.#writeUnsaved();
  }

  #writeUnsaved(): Promise<void> {
    const part = new Map<Entry, number | undefined>();
    let characters = 0;
    for (const [entry, takes] of this.#unsaved) {
      if (characters >= BATCH_CHARACTERS) break;
      characters += entry.finishedAt === undefined ? 0 : (entry.value?.length ?? 0);
      part.set(entry, takes);
      this.#unsaved.delete(entry);
    }
    const write = this.#writeOf(part);
    this.#writing = this.#store(write).then(() => {
      this.#writing = undefined;
      this.#hasRows = true;
      if (write.progresses) this.noteProgress();
    });
    return this.#unsaved.size > 0 ? this.flush() : this.#writing;
  }

  /** The write of this entry as part of a job's transaction. The caller has to raise the entry's revision first. */
  writeFor(entry: Entry): LogWrite {
    return this.#withEntries([entry], []);
  }

  inTransaction(entry: Entry): FencedWrite {
    const { job, host } = this.#workflow.running;
    return {
      jobs: [job],
      write: (db, _jobs, options) => writeLogs(db, host.tables, [this.writeFor(entry)], options),
      isOneStatement: true,
    };
  }

  /** Called once a step's value has been stored. */
  noteProgress(): void {
    this.hasProgressed = true;
    this.#hasRows = true;
    this.#workflow.running.forgetFailures();
  }

  #writeOf(entries: Map<Entry, number | undefined>): LogWrite {
    const copies = Array.from(entries.keys(), (entry): Entry => {
      entry.revision++;
      // An earlier run's value is in the row already.
      const value = entry.finishedAt === undefined ? undefined : entry.value;
      const copy = { ...entry, value, details: { ...entry.details } };
      // A deadline is relative to its write, so a later write must not include it again.
      if (!this.#workflow.running.exclusiveTx) entry.deadline = undefined;
      return copy;
    });
    return this.#withEntries(
      copies,
      [...entries.values()].flatMap((id) => id ?? []),
    );
  }

  #withEntries(entries: Entry[], takes: number[]): LogWrite {
    const { job } = this.#workflow.running;
    this.hasWritten ||= entries.length > 0;
    const progresses = entries.some(
      ({ status, finishedAt }) => status === "completed" && finishedAt !== undefined,
    );
    const touches = !this.#hasRows || (progresses && job.row.failures + job.row.losses > 0);
    return { job, entries, takes, touches, progresses };
  }

  async #store(write: LogWrite): Promise<void> {
    if (write.entries.length === 0) return;
    const { running } = this.#workflow;
    await persist(this.#workflow, "store a job's step", () => storeLog(running, write));
  }
}
