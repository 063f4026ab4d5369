import { TEXTS, VERSION } from "./bundled.js";

export const ASSETS = [
  { name: "styles", type: "text/css; charset=utf-8", text: TEXTS.styles },
  { name: "script", type: "text/javascript; charset=utf-8", text: TEXTS.script },
  { name: "logo", type: "image/svg+xml", text: TEXTS.logo },
] as const;

/** An asset's URL. It changes with the content, so browsers can cache the asset for ever. */
export function assetHref(name: keyof typeof TEXTS): string {
  return `?asset=${name}&v=${VERSION}`;
}
