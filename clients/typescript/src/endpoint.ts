// Where the sidecar is, and the credentials to send it.

import { existsSync, readFileSync } from "node:fs";
import { createSecureContext, rootCertificates } from "node:tls";

export interface Endpoint {
  address: string;
  token: string;
  /** PEM text. */
  tls?: { ca: string; cert?: string; key?: string };
}

// gRPC would take a URL for a host's name, and a missing port for 443.
const ADDRESS = /^(unix(-abstract)?:.+|(?!https?:\/\/).+:[0-9]+)$/;
const SYSTEM_BUNDLES = [
  "/etc/ssl/certs/ca-certificates.crt",
  "/etc/pki/tls/certs/ca-bundle.crt",
  "/etc/ssl/cert.pem",
];

export function defaultAddress(): string {
  return process.env.ROUNDABOUT_ADDRESS || "127.0.0.1:7411";
}

/** Reads the environment, and the files that it names. */
export function readEndpoint(address = defaultAddress()): Endpoint {
  if (!ADDRESS.test(address))
    throw new TypeError(`The address "${address}" is neither HOST:PORT nor unix:PATH`);
  const token = process.env.ROUNDABOUT_TOKEN?.trim() ?? "";
  if (/[^ -~]/.test(token)) throw new TypeError("ROUNDABOUT_TOKEN must be printable ASCII");
  const ca = process.env.ROUNDABOUT_TLS_CA === "system" ? systemRoots() : pem("ROUNDABOUT_TLS_CA");
  const cert = pem("ROUNDABOUT_TLS_CERT");
  const key = pem("ROUNDABOUT_TLS_KEY");
  if (!cert !== !key) throw new TypeError("Set both ROUNDABOUT_TLS_CERT and ROUNDABOUT_TLS_KEY");
  if (cert && !ca)
    throw new TypeError("ROUNDABOUT_TLS_CERT needs ROUNDABOUT_TLS_CA to turn TLS on");
  try {
    if (cert) createSecureContext({ cert, key });
  } catch (cause) {
    throw new TypeError(`ROUNDABOUT_TLS_CERT and ROUNDABOUT_TLS_KEY: ${String(cause)}`, { cause });
  }
  return { address, token, tls: ca ? { ca, cert, key } : undefined };
}

function pem(variable: string): string | undefined {
  const path = process.env[variable];
  if (!path) return undefined;
  let text;
  try {
    text = readFileSync(path, "utf8");
  } catch (cause) {
    throw new TypeError(`${variable} cannot be read: ${String(cause)}`, { cause });
  }
  if (!text.includes("-----BEGIN ")) throw new TypeError(`${variable}: ${path} is not a PEM file`);
  return text;
}

/** Node 20 cannot list the system's store, so look where OpenSSL would. */
function systemRoots(): string {
  const bundle = SYSTEM_BUNDLES.find((path) => existsSync(path));
  return (
    pem("SSL_CERT_FILE") ?? (bundle ? readFileSync(bundle, "utf8") : rootCertificates.join("\n"))
  );
}
