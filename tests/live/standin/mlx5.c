/* A libmlx5 with data_direct. A device's DMA function is named in a file `standin_data_direct` beside its ports. */
#include "standin.h"

#include <infiniband/mlx5dv.h>

int mlx5dv_get_data_direct_sysfs_path(struct ibv_context *context, char *path, size_t size) {
    return read_line(in_root("/sys/class/infiniband/%s/standin_data_direct", context->device->name), path, size) ? 0 : ENODEV;
}

struct ibv_mr *mlx5dv_reg_dmabuf_mr(struct ibv_pd *domain, uint64_t offset, size_t bytes, uint64_t iova, int file,
                                    int flags, int mlx5_flags) {
    if (mlx5_flags != 1 || iova % getpagesize()) return refuse(EOPNOTSUPP);
    record("mlx5dv_reg_dmabuf_mr\n");
    return ibv_reg_dmabuf_mr(domain, offset, bytes, iova, file, flags);
}
