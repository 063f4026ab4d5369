import { type SQL, sql } from "drizzle-orm";
import { type ErrorCode, JobsError } from "../errors.js";

const FAILED_CHECK = /drizzle-jobs check (\d+) failed/;

/**
 * Checks on rows that never leave the database. Plain SQL cannot raise an error, so a check that
 * fails asks for a setting that does not exist, and Postgres's complaint tells which check it was.
 */
export class RowChecks {
  readonly #where: string;
  readonly #checks: { code: ErrorCode; reason: string }[] = [];

  constructor(where: string) {
    this.#where = where;
  }

  /** `value`, unless `isWrong` holds for the row, which fails the statement. */
  unless(isWrong: SQL | undefined, code: ErrorCode, reason: string, value: SQL): SQL {
    if (!isWrong) return value;
    const setting = `drizzle-jobs check ${this.#checks.push({ code, reason }) - 1} failed`;
    return sql`case when current_setting(case when ${isWrong} then ${setting}::text end) is null
      then ${value} end`;
  }

  /** Throws the statement's error again, in the words of the check that caused it. */
  readonly explain = (error: Error): never => {
    const check = this.#checks[Number(FAILED_CHECK.exec(error.message)?.[1])];
    if (!check) throw error;
    throw new JobsError(check.code, `${this.#where}: in a selected row, ${check.reason}.`);
  };
}
