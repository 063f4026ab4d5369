// A stand-in for Neon's HTTP endpoint, which answers from a local database. A request is one statement,
// or several in one transaction. Values travel as Postgres's own text.
import pg from "pg";

const asText = { getTypeParser: () => (text: string) => text };

/** `fetch` is for `neonConfig.fetchFunction`. It opens no socket to any host but the database's. */
export function neonEndpoint(url: string) {
  const pool = new pg.Pool({ connectionString: url }).on("error", () => {});

  async function answer(body) {
    const client = await pool.connect();
    const run = async ({ query, params }) => {
      const config = { text: query, values: params, rowMode: "array", types: asText };
      // The extended protocol takes no text of several statements, and nor does Neon.
      const { command, rowCount, rows, fields } = await client.query({
        ...config,
        queryMode: "extended",
      });
      return { command, rowCount, rows, fields, rowAsArray: true };
    };
    try {
      await client.query("begin");
      const results = [];
      for (const query of body.queries ?? [body]) results.push(await run(query));
      await client.query("commit");
      return Response.json(body.queries ? { results } : results[0]);
    } catch (error) {
      await client.query("rollback");
      return Response.json({ ...error, message: error.message }, { status: 400 });
    } finally {
      client.release();
    }
  }

  return { fetch: (_url, { body }) => answer(JSON.parse(body)), close: () => pool.end() };
}
