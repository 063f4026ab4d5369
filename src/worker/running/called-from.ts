// Questions about the async stack trace, which tells who is awaiting the code that asks. An AsyncLocalStorage
// would tell too, but would slow every promise of the app on Node 20. Bundlers keep the names of methods.
// A chain of callbacks breaks the trace, so "no" may mean "cannot tell", and must never lead to a wrong result.
import type { Handle, Internals } from "../../db/handle.js";

type Method = `awaitJob${"Handler" | "Branch" | "Step" | "Completion" | "Middleware"}`;

/** True if a method of one of these names is awaiting the caller. */
export function calledFrom(...methods: Method[]): boolean {
  const stack = asyncStack();
  return methods.some((method) => stack.includes(method));
}

/** Drizzle awaits the callback in a method of its session, or leaves that to PGlite or postgres.js. */
const DRIVER_TRANSACTION = /async (.*@electric-sql.pglite|scope \(.*postgres)/;

/** True if the callback of a `transaction` on such a `db` is awaiting the caller, inside the handler. */
export function calledInTransaction(db: Handle): boolean {
  const [inHandler = ""] = asyncStack().split(/awaitJob(?:Handler|Step|Completion|Middleware)/, 1);
  const session = (db as Internals).session.constructor.name;
  return inHandler.includes(`${session}.transaction `) || DRIVER_TRANSACTION.test(inHandler);
}

function asyncStack(): string {
  const { stackTraceLimit, prepareStackTrace } = Error;
  Reflect.set(Error, "stackTraceLimit", 100);
  Reflect.set(Error, "prepareStackTrace", formatFrames);
  const { stack } = new Error();
  Reflect.set(Error, "prepareStackTrace", prepareStackTrace);
  Reflect.set(Error, "stackTraceLimit", stackTraceLimit);
  return String(stack);
}

/** Only the parts of each frame that are read above. The usual formatting takes longer than capturing the frames. */
function formatFrames(_error: Error, frames: NodeJS.CallSite[]): string {
  const lines = frames.map((frame) => {
    const type = frame.isToplevel() ? null : frame.getTypeName();
    const name = `${type ? `${type}.` : ""}${frame.getFunctionName()}`;
    return `${frame.isAsync() ? "async " : ""}${name} (${frame.getFileName()})`;
  });
  return lines.join("\n");
}
