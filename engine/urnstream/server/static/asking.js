// The page polls, and holds no connection open: a browser allows only six to a host, over all its tabs.
const PATIENCE_MS = 6000;
const FRESH_MS = 4000;

export class Locked extends Error {}

export async function ask(path, body) {
  const { token } = sessionStorage, headers = { "Content-Type": "application/json" };
  // A header is bytes, and the server compares them with the token's UTF-8.
  if (token) headers.Authorization = `Bearer ${String.fromCharCode(...new TextEncoder().encode(token))}`;
  const request = { method: body ? "POST" : "GET", headers, body: JSON.stringify(body), signal: AbortSignal.timeout(PATIENCE_MS) };
  const response = await fetch(path, request).catch(() => {
    throw new Error("The server does not answer.");
  });
  if (response.status === 401) throw new Locked(token ? "That token is wrong. Try again." : "Enter the server's token.");
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.detail);
  return answer;
}

/** Whether some figures are recent. It goes by the clock, since a hung server raises no error. */
export class Freshness {
  answeredAt = null;
  error = null;

  async renew(work) {
    try {
      await work();
      [this.answeredAt, this.error] = [Date.now(), null];
    } catch (error) {
      this.error = error;
    }
  }

  /** What is wrong, or nothing. */
  get trouble() {
    const age = this.answeredAt && Date.now() - this.answeredAt;
    if (!this.error && age <= FRESH_MS) return "";
    const cause = this.error?.message ?? "The server does not answer.";
    return age ? `${cause} These figures are ${duration(age / 1000)} old.` : cause;
  }
}

export const duration = (s) =>
  s < 120 ? `${whole(s)} s` : s < 7200 ? `${whole(s / 60)} min` : s < 172800 ? `${whole(s / 3600)} h` : `${whole(s / 86400)} days`;

export const sentences = (...parts) => parts.filter(Boolean).join(" ");

/** Text is replaced only if it differs, so that it can be selected and is not read aloud again. */
export function put(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

/** Show these rows, without taking the focus from one that stays. */
export function arrange(parent, rows) {
  if (rows.length === parent.children.length && rows.every((row, i) => row === parent.children[i])) return;
  const focused = document.activeElement;
  parent.replaceChildren(...rows);
  focused?.focus({ preventScroll: true });
}

export function flags({ closed, alarm }) {
  const flag = (text, kind) => element("span", { className: `flag ${kind}` }, text);
  return [closed && flag("closed", "doubt"), alarm && flag("alarm", "bad")].filter(Boolean);
}
