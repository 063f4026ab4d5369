import { onTestFinished } from "vitest";
import { agentWorker } from "../../examples/agent/agent.js";
import { createTurns } from "../../examples/agent/chat.js";
import type { Model } from "../../examples/agent/model.js";
import { chatApp } from "../../examples/agent/server.js";
import { openShop } from "../support/shop.js";

/** A chat on a fresh database. Its requests reach the routes with no server between. */
export async function openChat() {
  const { url, db } = await openShop();
  await createTurns(db);
  const app = chatApp(db);
  const path = `/chats/${crypto.randomUUID()}`;
  const post = (to: string, body: object = {}) =>
    app.request(to, {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify(body),
    });
  const ask = async (question: string) => (await post(`${path}/turns`, { question })).json();
  const saved = async () => (await app.request(`${path}/turns`)).json();
  const worker = (model: Model) => {
    const created = agentWorker(db, model);
    onTestFinished(() => created.stop({ grace: 0 }));
    return created;
  };
  return { url, db, app, path, post, ask, saved, worker };
}

export const words = (...texts: string[]) =>
  texts.map((text) => ({ type: "text" as const, text: `${text} ` }));
