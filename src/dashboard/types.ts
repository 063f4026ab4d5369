export type Dashboard = (request: Request) => Promise<Response>;

/** What a value that is about to be shown belongs to. */
export interface Shown {
  /** The job's name. */
  name: string;
  /**
   * Which part of the job the value is. `step` is a step's value or a stream's chunks. `message` is
   * the data of a message, or a wait's `match`. `error` is an object with at least a `name` and a
   * `message`. `link` is one of the app's own columns. `key` is a job's or a schedule's key, or the
   * name of a step or of a race's branch.
   */
  field: "payload" | "result" | "progress" | "step" | "message" | "error" | "key" | "link";
  request: Request;
}

export interface DashboardOptions {
  /**
   * Runs for every request. Return `true` to let the request in, or a Response to send that
   * instead. Any other value gives a 403.
   */
  authorize: (request: Request) => boolean | Response | Promise<boolean | Response>;
  /**
   * Hides the buttons and refuses every change. A function allows changes only by returning
   * `false`.
   */
  readOnly?: boolean | ((request: Request) => boolean | Promise<boolean>) | undefined;
  /** Gets each value that can hold the app's data, and returns what to show in its place. */
  redact?: ((value: unknown, shown: Shown) => unknown) | undefined;
}
