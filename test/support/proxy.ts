import { once } from "node:events";
import { type AddressInfo, connect, createServer, type Socket } from "node:net";

/** A cut closes both ends. A stall drops every packet from then on, and tells neither end. */
export type Damage = "cut" | "stall" | "deliver, then stall";
type Direction = "request" | "reply";

interface Link {
  sockets: Socket[];
  stalled: boolean;
}

interface Trap {
  direction: Direction;
  pattern: RegExp;
  damage: Damage | undefined;
  spring(link: Link, packet: Buffer): void;
}

/** A TCP proxy on loopback in front of PostgreSQL, which damages connections on demand. */
export class FaultyProxy {
  /** Where new connections go. */
  target: string;
  /** While it is set, new connections get this damage at once. */
  newcomers: Damage | undefined;
  readonly #server = createServer({ noDelay: true }, (client) => this.#accept(client));
  readonly #links = new Set<Link>();
  readonly #traps = new Set<Trap>();

  constructor(target: string) {
    this.target = target;
  }

  static async start(target: string) {
    const proxy = new FaultyProxy(target);
    await once(proxy.#server.listen(0, "127.0.0.1"), "listening");
    return proxy;
  }

  /** The target's URL, by way of the proxy. */
  get url() {
    const url = new URL(this.target);
    url.host = `127.0.0.1:${(this.#server.address() as AddressInfo).port}`;
    return url.href;
  }

  /** Damages every connection that is open now. */
  damageAll(damage: Damage) {
    for (const link of this.#links) this.#damage(link, damage);
  }

  /** Resolves at the next packet that matches. A `damage` hits that packet and its connection. */
  next(direction: Direction, pattern: RegExp, damage?: Damage) {
    return new Promise<void>((resolve) =>
      this.#traps.add({ direction, pattern, damage, spring: () => resolve() }),
    );
  }

  /** Holds the next request that matches, and resolves to the function that delivers it. With `cut`, the sender's end closes. */
  async hold(pattern: RegExp, { cut }: { cut: boolean }) {
    const { link, packet } = await new Promise<{ link: Link; packet: Buffer }>((onHeld) =>
      this.#traps.add({
        direction: "request",
        pattern,
        damage: "stall",
        spring: (link, packet) => onHeld({ link, packet }),
      }),
    );
    const [client, server] = link.sockets;
    if (cut) client.destroy();
    return () => {
      link.stalled = false;
      if (cut) server.end(packet);
      else server.write(packet);
    };
  }

  async close() {
    this.damageAll("cut");
    await new Promise((resolve) => this.#server.close(resolve));
  }

  #accept(client: Socket) {
    client.on("error", () => {}); // "close" follows
    if (this.newcomers === "cut") return void client.resetAndDestroy();

    const { hostname: host, port } = new URL(this.target);
    const server = connect({ host, port: Number(port || 5432), noDelay: true });
    server.on("error", () => {});
    const link = { sockets: [client, server], stalled: this.newcomers === "stall" };
    this.#links.add(link);
    this.#forward(link, "request", client, server);
    this.#forward(link, "reply", server, client);
  }

  #forward(link: Link, direction: Direction, from: Socket, to: Socket) {
    from.on("data", (packet) => {
      if (link.stalled) return;
      const damage = this.#springTrap(link, direction, packet);
      if (to.writable && (!damage || damage === "deliver, then stall")) to.write(packet);
      if (damage) this.#damage(link, damage);
    });
    from.on("close", () => {
      if (!link.stalled) to.end();
      if (to.destroyed) this.#links.delete(link);
    });
  }

  #springTrap(link: Link, direction: Direction, packet: Buffer) {
    for (const trap of this.#traps) {
      if (trap.direction !== direction || !trap.pattern.test(packet.toString("latin1"))) continue;
      this.#traps.delete(trap);
      trap.spring(link, packet);
      return trap.damage;
    }
    return undefined;
  }

  #damage(link: Link, damage: Damage) {
    if (damage !== "cut") link.stalled = true;
    else for (const socket of link.sockets) socket.destroy();
  }
}
