// The library's error classes and codes.

/** What went wrong, in a form that is stable across releases. */
export type ErrorCode =
  | "INVALID_OPTION"
  | "INVALID_NAME"
  | "INVALID_PAYLOAD"
  | "INVALID_RESULT"
  | "INVALID_LINK"
  | "INVALID_SCHEDULE"
  | "INVALID_STEP"
  | "UNKNOWN_JOB"
  | "JOB_FAILED"
  | "INBOX_FULL"
  | "MISSING_TABLE"
  | "MISSING_MIGRATION"
  | "UNSAFE_SETUP"
  | "DATABASE_ERROR"
  | "UNSUPPORTED"
  | "ALREADY_SETTLED"
  | "LEASE_LOST"
  | "WORKER_LOST"
  | "TIMED_OUT"
  | "CANCELLED"
  | "STOPPED";

// An app can load both the ESM and the CommonJS build, and then has two copies of each class. So
// errors are recognized by a global symbol, which the copies share.
const JOBS_ERROR = Symbol.for("drizzle-jobs.JobsError");
const PERMANENT_ERROR = Symbol.for("drizzle-jobs.PermanentError");

/** Every error that the library raises. Its message holds no payload, result or credential. */
export class JobsError extends Error {
  override readonly name = "JobsError";
  readonly code: ErrorCode;

  constructor(code: ErrorCode, message: string, options?: { cause?: unknown }) {
    super(message, options);
    this.code = code;
    Object.defineProperty(this, JOBS_ERROR, { value: true });
  }

  static override [Symbol.hasInstance](value: unknown): boolean {
    return value instanceof Error && JOBS_ERROR in value;
  }
}

/** Throw this from a handler to fail the job for good, whatever attempts it has left. */
export class PermanentError extends Error {
  constructor(message?: string, options?: { cause?: unknown }) {
    super(message, options);
    // The name is spelt out because a minifier renames the class.
    this.name = new.target === PermanentError ? "PermanentError" : new.target.name;
    Object.defineProperty(this, PERMANENT_ERROR, { value: true });
  }
}

export function isPermanent(error: unknown): boolean {
  try {
    return error instanceof Error && PERMANENT_ERROR in error;
  } catch {
    return false; // a revoked Proxy throws even on `instanceof`
  }
}
