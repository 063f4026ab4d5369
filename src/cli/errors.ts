// The CLI's exit codes, and the error that ends it with a message.

export const FAILED = 1;
export const MISUSED = 2;
export const INTERRUPTED = 130;

/** Ends the program with a message and no stack. */
export class CliError extends Error {
  readonly exitCode: number;
  /** Lines to print under the message. */
  readonly details: string[];

  constructor(message: string, exitCode = FAILED, details: string[] = []) {
    super(message);
    this.exitCode = exitCode;
    this.details = details;
  }
}

export function noSuchJob(id: number): CliError {
  return new CliError(`There is no job ${id}.`);
}

export function misuse(message: string, ...details: string[]): CliError {
  return new CliError(message, MISUSED, details);
}
