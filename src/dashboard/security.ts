// The dashboard's defences: a strict content security policy, and a check against cross-site
// request forgery.

/** A page may load only the script and the styles that carry its `nonce`. */
export function securityHeaders(nonce?: string): Record<string, string> {
  const own = nonce ? `'nonce-${nonce}'` : "'none'";
  return {
    "content-security-policy":
      `default-src 'none'; script-src ${own}; style-src ${own}; img-src 'self'; ` +
      "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "cache-control": "no-store",
    "x-content-type-options": "nosniff",
    // With `no-referrer`, browsers would send the dashboard's own forms with `Origin: null`.
    "referrer-policy": "same-origin",
  };
}

/** True if a browser vouches that one of this site's own pages made the request. */
export function isSameOrigin({ headers, url }: Request): boolean {
  // Only the browser can set this header, and it stays true when a proxy rewrites the URL.
  const site = headers.get("sec-fetch-site");
  if (site !== null) return site === "same-origin";

  // Browsers do not send that header over plain HTTP, so there the origin is compared.
  const origin = headers.get("origin") ?? "";
  const forwarded = headers.get("x-forwarded-host")?.split(",")[0]?.trim();
  const host = forwarded ?? headers.get("host") ?? new URL(url).host;
  return URL.canParse(origin) && new URL(origin).host === host;
}

export function redirect(location: string): Response {
  return new Response(null, { status: 303, headers: { ...securityHeaders(), location } });
}
