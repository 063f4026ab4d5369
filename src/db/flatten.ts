import { Name, Param, SQL, type SQLChunk, StringChunk } from "drizzle-orm";

/**
 * The same statement with its nested fragments spliced in. Drizzle 0.45 takes longer to render
 * a few dozen of those than Postgres takes to run a claim.
 */
export function flatten(statement: SQL): SQL {
  const chunks: SQLChunk[] = [];
  let text = "";

  const visit = (chunk: SQLChunk): void => {
    if (chunk instanceof StringChunk) {
      // An array on Drizzle 0.45, a string on 1.0.
      text += Array.isArray(chunk.value) ? chunk.value.join("") : chunk.value;
    } else if (
      chunk instanceof SQL &&
      !(chunk as unknown as { shouldInlineParams?: boolean }).shouldInlineParams
    ) {
      for (const inner of chunk.queryChunks) visit(inner);
    } else if (chunk instanceof Name) {
      text += `"${chunk.value.replaceAll('"', '""')}"`;
    } else if (chunk !== undefined) {
      // Drizzle tries a dozen other kinds of chunk before it takes a bare value for a parameter.
      chunks.push(new StringChunk(text), typeof chunk === "object" ? chunk : new Param(chunk));
      text = "";
    }
  };
  visit(statement);
  return new SQL([...chunks, new StringChunk(text)]);
}
