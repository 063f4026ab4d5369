// A stand-in for Neon's WebSocket proxy, on loopback. It passes the bytes of each WebSocket to a TCP
// connection of its own, always to the one database that it was started for.
import { once } from "node:events";
import { connect } from "node:net";

/** `ws` is that package. `neonConfig` has the settings that lead Neon's driver here. */
export async function startRelay(ws, url: string) {
  const { hostname: host, port } = new URL(url);
  const server = new ws.WebSocketServer({ host: "127.0.0.1", port: 0 });
  server.on("connection", (client) => {
    const database = connect({ host, port: Number(port || 5432), noDelay: true });
    client.on("message", (bytes) => database.write(bytes)).on("close", () => database.end());
    database.on("data", (bytes) => client.send(bytes)).on("close", () => client.close());
    for (const side of [client, database]) side.on("error", () => {}); // "close" follows
  });
  await once(server, "listening");

  const address = `127.0.0.1:${server.address().port}`;
  return {
    neonConfig: {
      webSocketConstructor: ws.WebSocket,
      wsProxy: () => address,
      useSecureWebSocket: false,
      // It would send a password unasked, which only Neon's own proxy expects.
      pipelineConnect: false,
    },
    // Open connections are left alone, so that a test can see one that has leaked.
    close: () => void server.close(),
  };
}
