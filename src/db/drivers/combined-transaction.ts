// A job's transaction spends most of its time on round trips. On pg and postgres.js 4 the queue therefore
// sends its opening statements together with the BEGIN, and its last write together with the COMMIT. A
// transaction with one write of the app's then takes three round trips, and not five or six.
//
// The last write follows a savepoint. If it fails because the job's row was locked, or because its prepared
// statement was gone, the transaction returns to the savepoint, and the app's writes are still there.
import { NO_TRANSACTION, sqlState } from "../query-error.js";
import { MISSED } from "../transactions/last-write.js";
import { mayBeInvalidated } from "./prepared.js";

export const SAVEPOINT = "savepoint drizzle_jobs";

/** The connection of one transaction. Each driver's subclass provides the two clients for Drizzle. */
export abstract class CombinedTransaction {
  /** The client on which Drizzle opens the transaction. */
  abstract readonly client: unknown;
  /** A client that follows its one statement with the COMMIT: see db/transactions/last-write.ts. */
  abstract readonly committing: unknown;
  /** The rows of the last opening statement. */
  opened: unknown[] = [];
  /** False from the moment that the COMMIT is sent, unless the transaction has returned to its savepoint. */
  isOpen = true;

  /** Sends a statement that has no parameters. */
  protected abstract sendText(text: string): PromiseLike<unknown>;

  /** `script` has to send the savepoint, the last write and the COMMIT. */
  protected async commitBy<T>(script: () => PromiseLike<T>): Promise<T> {
    this.isOpen = false;
    try {
      return await script();
    } catch (error) {
      if (!(error as Error).message.includes(MISSED) && !mayBeInvalidated(error)) throw error;
      await this.#returnToSavepoint(error);
      throw error;
    }
  }

  async #returnToSavepoint(scriptError: unknown): Promise<void> {
    try {
      await this.sendText(`rollback to ${SAVEPOINT}`);
      this.isOpen = true;
    } catch (error) {
      // If the transaction is over, it was the COMMIT that failed, and that error is the cause. Otherwise
      // the script's error was harmless, and would hide the real one, such as a cut connection.
      throw sqlState(error) === NO_TRANSACTION ? scriptError : error;
    }
  }
}

/** For a query that the callback has left behind. It would run after the COMMIT, outside the fence. */
export function transactionEnded(): Error {
  return new Error("This job's transaction has ended.");
}
