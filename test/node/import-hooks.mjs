// The half of preload.cjs that serves `import`.

let bullmq;

export function initialize(name) {
  bullmq = name;
}

export async function resolve(request, context, next) {
  const specifier = request.replace(/^bullmq(?=\/|$)/, bullmq);
  try {
    return await next(specifier, context);
  } catch (err) {
    if (err.code !== 'ERR_MODULE_NOT_FOUND' || specifier.startsWith('.')) throw err;
    return next(specifier, { ...context, parentURL: import.meta.url });
  }
}
