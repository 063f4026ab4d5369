type Method = "awaitJobHandler" | "awaitJobStep" | "awaitJobCompletion" | "awaitJobMiddleware";

/**
 * True if a method of one of these names is awaiting the caller. It reads the async stack trace, where an
 * AsyncLocalStorage would slow every promise of the app on Node 20. Bundlers keep the names of
 * methods. A chain of callbacks breaks the trace, so this may only serve to explain a mistake.
 */
export function calledFrom(...methods: Method[]): boolean {
  const { stackTraceLimit } = Error;
  Reflect.set(Error, "stackTraceLimit", 100);
  const { stack } = new Error();
  Reflect.set(Error, "stackTraceLimit", stackTraceLimit);
  return methods.some((method) => String(stack).includes(method));
}
