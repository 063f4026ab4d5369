// npm run demo:agent: a chat with an agent, on DATABASE_URL or on a Postgres inside this process.
// Read agent.ts first. With DATABASE_URL, you can kill this process in the middle of an answer
// and start it again, and the chat continues.
import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { getRequestListener } from "@hono/node-server";
import { openDatabase } from "../shop/demo-db.js";
import { agentWorker } from "./agent.js";
import { createTurns } from "./chat.js";
import { scriptedModel } from "./model.js";
import { chatApp } from "./server.js";

const { db, close } = await openDatabase(process.env.DATABASE_URL);
await createTurns(db);

// The server and the worker share only the database, so they could be separate processes.
const worker = agentWorker(db, scriptedModel);
const server = createServer(getRequestListener(chatApp(db).fetch));

await worker.start();
await once(server.listen(Number(process.env.PORT ?? 4748), "127.0.0.1"), "listening");
const { port } = server.address() as AddressInfo;
console.log(`The chat is at http://127.0.0.1:${port}. Ctrl-C stops it.`);

await Promise.race([once(process, "SIGTERM"), once(process, "SIGINT")]);
server.close();
server.closeAllConnections();
await worker.stop({ grace: 0 });
await close();
