import { type SQL, sql } from "drizzle-orm";
import { type ErrorCode, JobsError } from "../../errors.js";

const FAILED_CHECK = /drizzle-jobs check (\d+) failed/;

/**
 * Gives `value`, or fails the statement if `isWrong` holds. Plain SQL cannot raise an error, so this asks for a
 * setting that does not exist, and Postgres's error quotes the `text`.
 */
export function failIf(isWrong: SQL, text: string, value: SQL): SQL {
  return sql`case when current_setting(case when ${isWrong} then ${text}::text end) is null
    then ${value} end`;
}

/** Checks for the rows of `enqueueFrom`, which never leave the database and so have to be checked in SQL. */
export class RowChecks {
  readonly #where: string;
  readonly #checks: { code: ErrorCode; reason: string }[] = [];

  constructor(where: string) {
    this.#where = where;
  }

  /** `value`, unless `isWrong` holds for the row, which fails the statement. */
  unless(isWrong: SQL | undefined, code: ErrorCode, reason: string, value: SQL): SQL {
    if (!isWrong) return value;
    const place = this.#checks.push({ code, reason }) - 1;
    return failIf(isWrong, `drizzle-jobs check ${place} failed`, value);
  }

  /** Throws the statement's error again, in the words of the check that caused it. */
  readonly explain = (error: Error): never => {
    const check = this.#checks[Number(FAILED_CHECK.exec(error.message)?.[1])];
    if (!check) throw error;
    throw new JobsError(check.code, `${this.#where}: in a selected row, ${check.reason}.`);
  };
}
