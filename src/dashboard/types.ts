export type Dashboard = (request: Request) => Promise<Response>;

/** What a value that is about to be shown belongs to. */
export interface Shown {
  /** The job's name. */
  name: string;
  /**
   * `step` is a step's value or a stream's chunks, `message` the data of one sent to the job or a wait's `match`,
   * `error` an object with at least a `name` and a `message`, and `link` one of the app's own columns.
   * `key` is a job's or a schedule's key, or the name of a step or of a race's branch.
   */
  field: "payload" | "result" | "progress" | "step" | "message" | "error" | "key" | "link";
  request: Request;
}

export interface DashboardOptions {
  /** Runs for every request. `true` lets it in, a Response is sent as it is, and all else is a 403. */
  authorize: (request: Request) => boolean | Response | Promise<boolean | Response>;
  /** Shows no action and refuses every change. A function has to give `false` to allow them. */
  readOnly?: boolean | ((request: Request) => boolean | Promise<boolean>) | undefined;
  /** Gets each value that can hold the app's data, and returns what to show in its place. */
  redact?: ((value: unknown, shown: Shown) => unknown) | undefined;
}
