import type { ConnectionEvents, Driver } from "./driver.js";

export interface PostgresJs {
  options: { max: number };
  unsafe(query: string, ...rest: unknown[]): unknown;
  listen(channel: string, onNotify: (payload: string) => void): Promise<Listening>;
  end(options: { timeout: number }): Promise<void>;
}

interface Listening {
  unlisten(): Promise<void>;
}

// Not a literal, so that a bundler does not look for it in an app that uses another driver.
const PACKAGE: string = "postgres";

export function postgresJs(app: PostgresJs): Driver {
  return {
    notifies: true,
    sendsInTwoSteps: true,
    poolSize: app.options.max,

    async connect(events, signal) {
      const found = await import(/* webpackIgnore: true */ /* @vite-ignore */ PACKAGE).catch(
        () => undefined,
      );
      signal.throwIfAborted();
      if (!found) return throughApp(app, events, signal);

      const client: PostgresJs = found.default({
        ...app.options,
        max: 1,
        min: 0,
        idle_timeout: null,
        max_lifetime: null,
        fetch_types: false,
        types: {},
        no_subscribe: true,
        onnotify: (_channel: string, payload: string) => events.onNotify(payload),
        onclose: () => events.onClose(new Error("The connection closed.")),
      });
      signal.addEventListener("abort", () => client.end({ timeout: 0 }).catch(() => {}));
      return client;
    },
  };
}

/**
 * A bundle has no package to import, and a client does not lead to its constructor. There the
 * app's pool stands in, and LISTEN goes to the connection that postgres.js keeps for it.
 */
function throughApp(app: PostgresJs, events: ConnectionEvents, signal: AbortSignal): object {
  let listening: Promise<Listening> | undefined;
  signal.addEventListener("abort", () => listening?.then((it) => it.unlisten()).catch(() => {}));

  return {
    borrowed: true,
    options: app.options,
    unsafe(query: string, ...rest: unknown[]): unknown {
      const [, channel] = /^listen "(.+)"$/.exec(query) ?? [];
      if (!channel) return app.unsafe(query, ...rest);
      listening ??= app.listen(channel, events.onNotify);
      return listening.then(() => []);
    },
  };
}
