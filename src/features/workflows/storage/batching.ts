// Lets the running jobs of one name share their statements: all that they ask for during one statement goes into
// the next. That makes steps, waits and progress several times as fast. If the database refuses a batch, the batch
// is halved until the job that caused the error is alone, so that no other job fails for it.
import { sleep } from "../../../db/deadline.js";
import { inHalves } from "../../../db/halves.js";
import type { Handle } from "../../../db/handle.js";
import { isOutage } from "../../../db/query-error.js";
import { eachHas } from "../../../each-has.js";
import type { Host } from "../../../worker/hooks.js";
import type { WorkflowRun } from "../../../worker/running/run-controls.js";

interface Work<Ask, Answer> {
  /** Gives an answer for each, in order. */
  run(asks: Ask[], host: Host): Promise<Answer[]>;
  /** Gives a filter for the requests that may share a batch with the first. By default, all may. */
  joining?(first: Ask): (ask: Ask) => boolean;
  /** How many milliseconds to wait after each statement, so that more requests gather. */
  pause?: number;
}

export interface Statement<Ask, Answer> extends Omit<Work<Ask, Answer>, "run"> {
  /** `alone` is true if the statement runs outside any transaction. */
  run(db: Handle, host: Host, asks: Ask[], alone: boolean): Promise<Answer[]>;
}

/** The function with which a run makes one request, and gets its own answer. */
type Asking<Ask, Answer> = (running: WorkflowRun, ask: Ask) => Promise<Answer>;

interface Asked<Ask, Answer> {
  ask: Ask;
  resolve(answer: Answer): void;
  reject(error: unknown): void;
}

export function batched<Ask, Answer>(work: Work<Ask, Answer>): Asking<Ask, Answer> {
  const batchersOf = eachHas((host: Host) => eachHas((_name: object) => new Batcher(host, work)));
  return ({ host, job }, ask) => batchersOf(host)(job.spec).join(ask);
}

export function shared<Ask, Answer>(statement: Statement<Ask, Answer>): Asking<Ask, Answer> {
  const together = batched<Ask, Answer>({
    ...statement,
    run(asks, host) {
      const { database } = host;
      const work = (db: Handle): Promise<Answer[]> => statement.run(db, host, asks, true);
      return database.withoutWaiting(database.prepared(work));
    },
  });
  return (running, ask) =>
    // If the job's transaction has the database's only connection, the statement has to run in that transaction.
    running.exclusiveTx
      ? statement
          .run(running.exclusiveTx, running.host, [ask], false)
          .then(([own]) => own as Answer)
      : together(running, ask);
}

/** The same for a read on the handler's behalf. If the read fails because of an outage, the job spends no attempt. */
export function sharedRead<Ask, Answer>(run: Statement<Ask, Answer>["run"]): Asking<Ask, Answer> {
  const read = shared({ run });
  return (running, ask) => {
    running.databaseFault = undefined;
    return read(running, ask).catch((error) => {
      if (isOutage(error)) running.databaseFault = { error };
      throw error;
    });
  };
}

class Batcher<Ask, Answer> {
  readonly #host: Host;
  readonly #work: Work<Ask, Answer>;
  #waiting: Asked<Ask, Answer>[] = [];
  #running = false;

  constructor(host: Host, work: Work<Ask, Answer>) {
    this.#host = host;
    this.#work = work;
  }

  join(ask: Ask): Promise<Answer> {
    return new Promise((resolve, reject) => {
      this.#waiting.push({ ask, resolve, reject });
      if (!this.#running) void this.#runAll();
    });
  }

  async #runAll(): Promise<void> {
    this.#running = true;
    // Waiting for one round of the event loop lets the other handlers join the batch.
    await new Promise(setImmediate);
    while (this.#waiting.length > 0) {
      const batch = this.#nextBatch();
      await inHalves(
        batch,
        (part) => this.#run(part),
        (asked, error) => asked.reject(error),
      ).catch((error) => {
        for (const asked of batch) asked.reject(error);
      });
      await (this.#work.pause ? sleep(this.#work.pause) : new Promise(setImmediate));
    }
    this.#running = false;
  }

  async #run(part: Asked<Ask, Answer>[]): Promise<void> {
    const asks = part.map(({ ask }) => ask);
    const answers = await this.#work.run(asks, this.#host);
    for (const [place, asked] of part.entries()) asked.resolve(answers[place] as Answer);
  }

  #nextBatch(): Asked<Ask, Answer>[] {
    const batch: Asked<Ask, Answer>[] = [];
    const joins = this.#work.joining?.((this.#waiting[0] as Asked<Ask, Answer>).ask);
    this.#waiting = this.#waiting.filter(
      (asked) => joins?.(asked.ask) === false || !batch.push(asked),
    );
    return batch;
  }
}
